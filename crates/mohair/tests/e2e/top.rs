//! `mohair top`, as plain text and in a terminal.

use std::fs;
use std::net::TcpListener;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::java::Clients;
use crate::support::terminal::Terminal;
use crate::support::{Cluster, Run, Site, wait_for};

const CALCULATOR: &str = "yarn.scheduler.capacity.resource-calculator";
const HOSTILE_NAME: &str = "日本語\x1b[2J\x1b]0;owned\x07\nsecond";
const HOSTILE_NAME_SHOWN: &str = r"日本語\u{1b}[2J\u{1b}]0;owned\u{7}\nsecond";

/// The words of the first line that starts with `start`.
fn row<'a>(text: &'a str, start: &str) -> Vec<&'a str> {
    text.lines().find(|line| line.starts_with(start)).unwrap_or_default().split_whitespace().collect()
}

#[track_caller]
fn once_when(site: &Site, flags: &[&str], holds: impl Fn(&str) -> bool) -> String {
    let top = || site.mohair(&["top", "--once"]).args(flags).finish().success();
    wait_for("top's figures", || Some(top()).filter(|text| holds(text)))
}

fn comes_before(screen: &str, first: &str, second: &str) -> bool {
    screen.find(first).zip(screen.find(second)).is_some_and(|(first, second)| first < second)
}

#[test]
fn executors_under_the_memory_only_calculator_show_their_2304_vcores_beside_the_72_charged() {
    let flags = "--nodes 24 --node-resources memory-mb=760G,vcores=96 \
                 -Dyarn.scheduler.maximum-allocation-mb=778240 -Dyarn.scheduler.maximum-allocation-vcores=96 \
                 -Dyarn.nodemanager.disk-health-checker.max-disk-utilization-per-disk-percentage=100";
    let cluster = Cluster::up_with(flags, |site| {
        let queues = [
            (CALCULATOR, "org.apache.hadoop.yarn.util.resource.DefaultResourceCalculator"),
            ("yarn.scheduler.capacity.root.queues", "default"),
            ("yarn.scheduler.capacity.root.default.capacity", "100"),
        ];
        site.write_settings("capacity-scheduler.xml", &queues);
    });
    let _executors =
        cluster.script("--name executors -n 75 --memory 247G --vcores 32", "exec sleep 600").start();
    let id = cluster.application_named("executors").to_string();

    let text = once_when(&cluster, &[], |text| text.contains("72 allocated, 3 pending"));
    assert!(text.contains("24 running, 0 unhealthy"), "{text}");
    assert_eq!(row(&text, "   ")[..3], ["TOTAL", "ASKED", "CHARGED"], "{text}");
    assert_eq!(row(&text, "Vcores")[1..4], ["2304", "2304", "72"], "{text}");
    let file = cluster.conf_dir().join("capacity-scheduler.xml");
    let note = format!("! 2,304 vcores asked, 72 charged: {CALCULATOR} ({}:", file.display());
    assert!(text.contains(&note), "{text}");
    for start in [&*id, "root.default"] {
        assert!(row(&text, start).windows(2).any(|pair| pair == ["2304", "72"]), "{start}: {text}");
    }
    assert!(row(&text, &id).join(" ").contains("Waiting for room for a container (247 GB"), "{text}");
    assert!(!text.contains('\x1b'));
    let nodes = cluster.mohair(&["top", "--view", "nodes"]).finish().success();
    let is_full = |line: &&str| {
        line.split_whitespace().collect::<Vec<_>>().windows(3).any(|words| words == ["96", "96", "3"])
    };
    assert_eq!(nodes.lines().filter(is_full).count(), 24, "{nodes}");

    let Some(terminal) = Terminal::open(&cluster, 120, 40) else { return };
    terminal.enter("$MOHAIR top");
    let screen = terminal.wait_for("q quit");
    assert_eq!(row(&screen, "Vcores")[1..4], ["2304", "2304", "72"], "{screen}");
    assert!(screen.contains(&format!("2,304 vcores asked, 72 charged: {CALCULATOR}")), "{screen}");
}

#[test]
fn top_is_driven_in_a_terminal_and_outlasts_its_manager() {
    let site = Site::new(&[("yarn.scheduler.capacity.maximum-am-resource-percent", "1")]);
    let mut manager = site.start_manager();
    let _node = site.start_node("node");
    site.wait_for_nodes(1);
    let Some(terminal) = Terminal::open(&site, 150, 40) else { return };
    terminal.enter("before=$(stty -g); $MOHAIR top -delay 0.2; echo \"left with $?\"");
    terminal.wait_for("No application is running or waiting");
    assert!(terminal.has_colour());

    let script = r#"log=$LOG_DIRS/big.log; echo the first line >$log; truncate -s 10G $log; printf '\nthe last line\n' >>$log
                    printf 'hello \033[31mred\n'; exec sleep 600"#;
    let mut chatty =
        site.mohair(&["run", "--memory", "2G", "--name", HOSTILE_NAME, "--", "sh", "-c", script]).start();
    chatty.wait_for_line("hello");
    let _crowd = site.script("--name crowd -n 3 --memory 3G", "exec sleep 600").start();
    browse(&terminal);
    read_logs(&terminal);

    for (columns, rows) in [(40, 10), (2, 2), (200, 3), (9, 60)] {
        terminal.resize(columns, rows);
        terminal.press("Down 2 3 1");
    }
    terminal.resize(60, 20);
    let screen = terminal
        .wait_until("a narrow table", |screen| screen.contains("…_0002") && screen.contains("q quit"));
    assert!(screen.contains("crowd") && screen.contains("waits: the nodes are full"), "{screen}");
    terminal.resize(150, 40);

    manager.signal(Signal::KILL);
    manager.finish();
    let screen = terminal.wait_for("cannot reach the ResourceManager at 127.");
    assert!(screen.contains("yarn.resourcemanager.hostname") && screen.contains("crowd"), "{screen}");
    let _manager = site.start_manager();
    terminal.wait_until("top to carry on", |screen| {
        !screen.contains("cannot reach") && screen.contains("3 allocated")
    });

    terminal.press("q");
    terminal.wait_for("left with 0");
    ends_cleanly_on_a_signal_and_without_colour(&site, &terminal);
    let text = site.mohair(&["top"]).finish().success();
    assert!(text.contains(HOSTILE_NAME_SHOWN) && !text.contains(['\x1b', '\x07']), "{text}");
}

/// Sorts, filters and changes views.
fn browse(terminal: &Terminal) {
    let screen = terminal.wait_until("both jobs", |screen| {
        screen.contains("3 allocated, ") && screen.contains("To let it run")
    });
    assert!(comes_before(&screen, "crowd", "日本語"), "{screen}");
    let below = screen.lines().skip_while(|line| !line.contains("crowd")).nth(1).unwrap();
    assert!(below.contains("waits: the nodes are full, with 0 MB free of 8 GB"), "{screen}");
    terminal.press("r");
    let screen = terminal.wait_until("the smaller first", |screen| comes_before(screen, "日本語", "crowd"));
    assert!(screen.contains("CHARGED▲"), "{screen}");
    terminal.wait_for(HOSTILE_NAME_SHOWN);
    assert_ne!(terminal.tmux(&["display", "-p", "#{pane_title}"]), "owned\n");
    terminal.press("<");
    terminal.wait_until("the order of what was asked", |screen| {
        screen.contains("ASKED▼") && comes_before(screen, "crowd", "日本語")
    });

    terminal.press("?");
    terminal.wait_for("Reverse the order");
    terminal.press("x Tab");
    terminal.wait_for("a share of 8 GB, 8 vcores");
    terminal.press("End Enter");
    terminal.wait_until("the queue's jobs", |screen| {
        screen.contains("› root.default") && screen.contains("crowd")
    });
    terminal.press("3");
    terminal.wait_for("It enforces");
    terminal.press("Enter");
    terminal.wait_until("the node's containers", |screen| {
        screen.contains("CONTAINER") && screen.contains("1 of 3")
    });
    terminal.press("1 /");
    terminal.enter("SECOND");
    terminal.wait_until("one job", |screen| screen.contains("1 of 1") && !screen.contains("crowd"));
}

/// Goes down to the logs of the selected job, and back.
fn read_logs(terminal: &Terminal) {
    terminal.press("Enter");
    terminal.wait_for("a worker on");
    terminal.press("Enter");
    terminal.wait_for(r"hello \u{1b}[31mred");
    terminal.press("Tab Tab");
    terminal.wait_until("the end of the big log", |screen| {
        screen.contains("the last line") && screen.contains("10 GB")
    });
    terminal.press("g");
    terminal.wait_for("the first line");
    terminal.press("5");
    terminal.wait_for("50% of 10 GB");
    terminal.press("G");
    terminal.wait_for("the last line");
    terminal.press("Left");
    terminal.wait_for("a worker on");
    terminal.press("Left Escape");
    terminal.wait_for("crowd");
}

fn ends_cleanly_on_a_signal_and_without_colour(site: &Site, terminal: &Terminal) {
    let pid_file = site.path().join("pid");
    terminal.enter(&format!(
        "NO_COLOR=1 sh -c 'echo $$ >{}; exec $MOHAIR top'; echo \"left with $?\"",
        pid_file.display()
    ));
    terminal.wait_for("q quit");
    assert!(!terminal.has_colour());
    let pid = fs::read_to_string(pid_file).unwrap().trim().parse().unwrap();
    kill_process(Pid::from_raw(pid).unwrap(), Signal::TERM).unwrap();
    terminal.wait_for("left with 143");
    assert_eq!(terminal.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag}"]), "0 1\n");
    terminal.enter("test $before = $(stty -g); echo \"modes differ: $?\"");
    terminal.wait_for("modes differ: 0");
}

#[test]
fn a_manager_that_is_absent_or_silent_is_named_with_its_key() {
    let site = Site::new(&[]);
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let setting = format!("-Dyarn.resourcemanager.address={address}");
    let commands: [&[&str]; 4] = [&["top"], &["usage"], &["why", "application_1_0001"], &["run", "true"]];
    let started = commands
        .map(|words| [site.mohair(words).start(), site.mohair(&[&[&*setting], words].concat()).start()]);
    for [mut absent, mut silent] in started {
        absent.finish().failure(&[":8032", "yarn.resourcemanager.hostname (", "yarn-site.xml:"]);
        silent.finish().failure(&[&address, "no answer in", "yarn.resourcemanager.address (command line)"]);
    }
}

#[test]
fn against_hadoops_daemons_top_shows_what_is_charged_and_says_what_is_missing() {
    let Some(clients) = Clients::find() else { return };
    let site = Site::new(&[]);
    let _manager = site.start_hadoop_manager(&clients, &[]);
    let _node = site.start_hadoop_node(&clients, &[]);
    site.wait_for_nodes(1);
    let _job = site.script("--name counter --memory 2G", "seq 400000; exec sleep 600").start();
    let id = site.application_named("counter").to_string();

    let text = once_when(&site, &[], |text| {
        row(text, "Memory").get(3) == Some(&"2G") && row(text, &id).contains(&"2G")
    });
    assert_eq!(row(&text, "Memory")[1..6], ["8G", "?", "2G", "?", "6G"], "{text}");
    assert!(text.contains("This ResourceManager is Hadoop's"), "{text}");
    assert_eq!(row(&text, "root.default")[4..6], ["8G", "8G"], "{text}");
    site.mohair(&["usage", &id]).finish().failure(&["is Hadoop's"]);

    let Some(terminal) = Terminal::open(&site, 120, 30) else { return };
    terminal.enter(&format!("$MOHAIR top {id}"));
    terminal.wait_for("a worker on");
    terminal.press("Enter");
    terminal.wait_for("\n400000\n");
    terminal.press("g");
    terminal.wait_for("\n1\n2\n3\n");
    // The key 5 jumps to the middle of the log's 2,688,895 bytes.
    terminal.press("5");
    terminal.wait_for("\n207940\n207941\n");
}
