//! S3 and the stores that speak its protocol, configured by the keys of Hadoop's `s3a://`.

mod agent;
mod bucket;
pub(super) mod check;
mod client;
mod credentials;
mod endpoint;
mod options;
mod protection;
mod response;
mod upload;

pub(super) use self::bucket::Bucket;
pub(super) use self::options::PREFIX;
pub(super) use self::upload::ObjectUpload;
