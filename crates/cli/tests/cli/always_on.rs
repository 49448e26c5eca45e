//! Profiling services that run all the time: their workers, ranges of time, uploads and live profiles.

use std::io::{ErrorKind, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::assertions::{assert_contains, assert_near, number, row};
use crate::process::{Job, eventually};
use crate::sandbox::Sandbox;

#[test]
fn the_workers_of_a_loaded_nginx_are_found_by_name_and_as_children() {
    let sandbox = Sandbox::unprivileged();
    // A name of its own keeps the test from any other nginx on the machine.
    let name = format!("nginx-{}", std::process::id());
    let mut server = sandbox.start(&format!(
        r#"cp /usr/sbin/nginx {name}; seq 200000 >page.html
        echo "daemon off; pid pid; error_log log; worker_processes 2; events {{}}
              http {{ access_log off; gzip on; gzip_comp_level 9; server {{ listen unix:$PWD/socket; root .; }}
                     $(printf '%s_temp_path .; ' client_body proxy fastcgi uwsgi scgi) }}" >conf
        ./{name} -p . -e log -c conf & echo ready; echo $!
        while true; do curl -s --compressed --unix-socket socket http://localhost/page.html -o /dev/null || true; done"#
    ));
    let master = server.read_line();
    let master = master.trim();
    eventually(|| {
        (sandbox.try_run(&format!("pgrep -c -P {master}")).stdout == "2\n").then_some(())
    });
    for target in [&name, &format!("{master} --children")] {
        let stacks = sandbox.profile(&format!("-p {target} -d 1s"));
        assert!(stacks.under("deflate") > 0.5 * stacks.sampled(), "{stacks:#?}");
        assert!(!sandbox.run("syscap report").contains("leaves out"));
    }
    sandbox.record(&format!("-p {master} sleep 0.3"));
    assert_contains(
        &sandbox.run("syscap report"),
        "2 child processes that had already started; add --children",
    );
    assert_contains(
        &sandbox.try_run(&format!("syscap record --heap -p {master}")).stderr,
        "--event page-faults",
    );
    sandbox.record(&format!("--event page-faults -p {master} --children -d 0.1s"));
}

/// Starts a recorder that listens on a free port of loopback, and returns its URL.
fn listen(sandbox: &Sandbox, arguments: &str) -> (Job, String) {
    let job = sandbox.start(&format!("exec syscap record -q --listen 0 {arguments} 2>log"));
    let log = sandbox.run("cat log");
    assert_contains(&log, "without authentication, to every user of this machine");
    (job, log.split(' ').find(|word| word.starts_with("http://127.0.0.1:")).unwrap().into())
}

#[test]
fn go_tool_pprof_fetches_a_live_profile() {
    let sandbox = Sandbox::new();
    let (mut job, url) =
        listen(sandbox.build("phases"), "--label release=1.2 --rotate 1s -o all ./phases");
    let build_id = sandbox.run("readelf -n phases | awk '/Build ID/ { print $3 }'");
    // The names must come from the recorder, since the file is gone.
    sandbox.run("rm phases; touch switch; sleep 0.3");
    sandbox
        .run(&format!("PPROF_TMPDIR=. go tool pprof -proto -output live.pb.gz '{url}?seconds=3'"));
    let raw = sandbox.run("go tool pprof -raw live.pb.gz");
    for expected in [
        "PeriodType: cpu nanoseconds",
        "samples/count cpu/nanoseconds",
        "release:[1.2]",
        "thread:[phases]",
        build_id.trim(),
    ] {
        assert_contains(&raw, expected);
    }
    let field = |name: &str| raw.lines().find_map(|line| line.strip_prefix(name)).unwrap();
    assert_near(field("Duration: ").trim_end_matches('s').parse().unwrap(), 3.0, 0.05);
    let live = sandbox.folded("live.pb.gz");
    live.assert_mostly("main;second_phase");

    sandbox.run("touch stop");
    assert_eq!(job.wait(), 7);
    let start =
        sandbox.run(&format!("date -d '{}' +%s.%N", field("Time: ").rsplit_once(' ').unwrap().0));
    let time = |offset: f64| {
        format!("$(date -u -d @{} +%FT%T.%NZ)", start.trim().parse::<f64>().unwrap() + offset)
    };
    let recorded = sandbox.folded(&format!("all --from {} --to {}", time(0.0), time(3.0)));
    assert_near(live.total(), recorded.total(), 0.03);
}

#[test]
fn bad_and_slow_clients_are_refused_and_do_not_stall_the_recording() {
    let sandbox = Sandbox::new();
    let (mut job, url) = listen(sandbox.build("phases"), "./phases");
    let fetch =
        |url: &str| sandbox.run(&format!("curl -s --noproxy '*' -w '%{{http_code}}' '{url}'"));
    assert_contains(&fetch(&format!("{url}?seconds=301")), "from 1 to 300\n400");
    assert_contains(&fetch(&format!("{url}?seconds=x")), "400");
    assert_contains(&fetch(&url.replace("profile", "heap")), "404");

    let address = url.split('/').nth(2).unwrap();
    // A silent client holds its slot for only five seconds, so each try brings a new one.
    let mut silent = Vec::new();
    eventually(|| {
        silent.push(TcpStream::connect(address).unwrap());
        fetch(&format!("{url}?seconds=0")).ends_with("503").then_some(())
    });
    sandbox.wait_for_samples(sandbox.wait_for_samples(0));
    eventually(|| fetch(&format!("{url}?seconds=0")).ends_with("400").then_some(()));
    drop(silent);
    assert_contains(&sandbox.run("syscap report"), "still being written");
    sandbox.run("touch switch stop");
    assert_eq!(job.wait(), 7);
    assert_eq!(sandbox.json("info")["lost"]["samples"], 0);
}

#[test]
fn four_clients_are_served_at_once_and_a_fifth_is_refused() {
    let sandbox = Sandbox::new();
    let (_job, url) = listen(sandbox.build("phases"), "./phases");
    let served = [(); 4].map(|()| {
        let mut client = TcpStream::connect(url.split('/').nth(2).unwrap()).unwrap();
        client.write_all(b"GET /debug/pprof/profile?seconds=300 HTTP/1.1\r\n\r\n").unwrap();
        client
    });
    eventually(|| {
        let answer = sandbox.try_run(&format!("curl -s --noproxy '*' '{url}?seconds=0'")).stdout;
        answer.starts_with("4 clients are being served already").then_some(())
    });
    // Clients are accepted in order, so a refusal of any of the first four would have arrived by now.
    for client in served {
        client.set_nonblocking(true).unwrap();
        assert_eq!(client.peek(&mut [0]).unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}

#[test]
fn diff_compares_two_ranges_of_a_folder_and_reads_only_their_files() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.build("churn").start("exec syscap record -q --rotate 1s -o all ./churn");
    // Each range's end is computed, so that the two are equally long however late the shell wakes.
    let times = sandbox.run(
        "at() { date -d @$1 +%FT%T.%N; }
         range() { now=$(date +%s.%N); sleep 2; echo $(at $now)..$(at $((${now%.*} + 2)).${now#*.}); }
         sleep 1.5; range; touch regress; sleep 0.2; range; sleep 0.7",
    );
    let times: Vec<_> = times.lines().collect();
    let report = sandbox.run("syscap report all --from -1s");
    assert!(report.contains("still being written") && !report.contains("cleanly"), "{report}");
    sandbox.run("touch stop");
    assert_eq!(job.wait(), 0);
    assert!(sandbox.folded("all --from -1s").containing(";generated_") > 0.0);

    sandbox.run("echo damaged >$(ls all/* | head -1)");
    assert_eq!(sandbox.try_run("syscap report all").status, 2);
    let ranges = format!("diff all --before {} --after {}", times[0], times[1]);
    let diff = sandbox.json(&ranges);
    assert_eq!(diff["functions"][0]["name"], "parse_request", "{diff:#}");
    let text = sandbox.run(&format!("syscap {ranges}"));
    assert!(!text.contains("the two ranges last") && !text.contains("--repeat"), "{text}");
    assert_contains(&text, "compare two ranges from before the change");
    assert_contains(
        &sandbox.run("syscap diff all --before -3s..-1s --after -1s.."),
        "the two ranges last",
    );
    assert_contains(
        &sandbox.try_run("syscap report all --from 2999-01-01").stderr,
        "nothing was recorded in that range",
    );
}

#[test]
fn a_duration_that_is_a_multiple_of_the_rotation_leaves_no_empty_file() {
    let sandbox = Sandbox::new();
    sandbox.run("syscap record -q --rotate 1s -d 2s -o all sleep 2.5");
    assert_eq!(sandbox.run("ls all | wc -l"), "2\n");
    assert_contains(&sandbox.try_run("syscap diff all").stderr, "--before and --after");
}

#[test]
fn on_rotate_gets_every_file_and_a_failure_loses_none() {
    let sandbox = Sandbox::new();
    let record = "syscap record -q --rotate 1s --keep 1MB -o 'a $(b) c' --on-rotate";
    let count = |folder: &str| {
        sandbox.run(&format!("ls '{folder}' | wc -l")).trim().parse::<u32>().unwrap()
    };
    let await_three_files = "sh -c 'until [ $(ls a*/ | wc -l) -ge 3 ]; do sleep 0.1; done'";
    let failed = sandbox.try_run(&format!("mkdir sent; {record} false {await_three_files}"));
    assert_contains(&failed.stderr, "the file is kept");
    assert!(count("a $(b) c") >= 3);

    // Each file alone now passes the limit.
    sandbox.run("for file in a*/*; do truncate -s 2M \"$file\"; done; basename -a a*/* >first");
    assert_contains(&sandbox.try_run(&format!("{record} false true")).stderr, "larger than --keep");
    let total = count("a $(b) c");
    sandbox.run(&format!("{record} 'sleep 0.3; cp -t sent' true; cd sent; xargs ls <../first"));
    assert_eq!(count("sent"), total + 1);
    sandbox.run(&format!("{record} 'echo' true >&-"));
    assert_eq!(sandbox.run("ls -A a*/ | grep -c pending || true"), "0\n");
    assert_eq!(
        sandbox.json("report --view processes $(ls sent/* | tail -1)")["processes"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_sampled_heap_carries_its_live_blocks_into_each_rotated_file() {
    let sandbox = Sandbox::new();
    sandbox
        .build("growing")
        .run("syscap record -q --heap --rotate 1s -o all ./growing; rm growing");
    let bytes = |metric: &str, file: &str| {
        number(
            &row(&sandbox.json(&format!("report --metric {metric} {file}"))["functions"], "grow")["total"],
        )
    };
    for metric in ["allocated", "peak", "leaked"] {
        assert_near(bytes(metric, "all"), 35e6, 0.04);
    }
    let third = "$(ls all/* | sed -n 3p)";
    assert!(
        bytes("allocated", third) < 12e6 && bytes("peak", third) > bytes("allocated", third) + 5e6
    );
    assert_contains(
        &sandbox.try_run("syscap record --heap=all --rotate 1s -o all true").stderr,
        "use --heap",
    );
}

#[test]
fn save_slower_than_says_when_no_mark_arrives() {
    let outcome = Sandbox::new().try_run("syscap record -q --last 5s --save-slower-than 1ms true");
    assert_contains(&outcome.stderr, "no mark with a duration has arrived");
}

#[test]
fn a_capture_of_a_killed_recorder_is_not_called_still_being_written() {
    let sandbox = Sandbox::new();
    let mut job = sandbox.build("phases").start("exec syscap record -q ./phases");
    sandbox.wait_for_samples(0);
    job.signal(Signal::KILL);
    job.wait();
    assert_contains(&sandbox.run("syscap report"), "did not end cleanly");
}
