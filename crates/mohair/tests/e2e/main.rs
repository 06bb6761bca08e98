//! Tests of the real binary, with real clients and the real kernel. One module for each capability.

mod aggregation;
mod check;
mod daemons;
mod descriptors;
mod docker;
mod failover;
mod flink;
mod gpus;
mod hadoop_tools;
mod help;
mod isolation;
mod logs;
mod mapreduce;
mod mixed;
mod node;
mod queues;
mod run;
mod simulate;
mod skein;
mod spark;
mod stores;
mod support;
mod top;
mod usage;
mod web;
mod yarn;
