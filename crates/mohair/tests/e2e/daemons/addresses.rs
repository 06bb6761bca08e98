//! Daemons on several hosts, whose names and addresses are wrong, missing or changing.

use std::io::ErrorKind;
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use crate::support::network::hosts::with_hosts;
use crate::support::{Run, Site, is_alive};

#[test]
fn a_job_runs_across_hosts_that_the_test_can_cut_off_move_and_kill() {
    with_hosts(["manager", "worker"], |own, [manager, worker]| {
        let site = Site::new(&[
            ("yarn.resourcemanager.hostname", manager.name()),
            ("mohair.security.allow-root-containers", "true"),
        ]);
        let _manager = manager.enter(&site.mohair(&["resourcemanager"])).start();
        let node = worker.enter(&site.mohair(&["nodemanager"])).start();
        site.wait_for_nodes(1);
        assert_eq!(site.run("", "hostname").success(), "worker\n");
        drop(node);

        let connect = || {
            let attempt = TcpStream::connect_timeout(&(worker.address(), 1).into(), Duration::from_secs(1));
            attempt.unwrap_err().kind()
        };
        own.drop_packets(worker);
        assert_eq!(connect(), ErrorKind::TimedOut);
        own.restore_packets(worker);
        assert_eq!(connect(), ErrorKind::ConnectionRefused);
        worker.change_address(99);
        assert_eq!(connect(), ErrorKind::ConnectionRefused);

        own.write_hosts_file(&[]);
        assert!(TcpListener::bind((own.name(), 0)).is_err());

        let stray = worker.command("sh").args(["-c", "sleep 600 & echo $!"]).finish().success();
        worker.kill_processes();
        assert!(!is_alive(&stray));
    });
}
