//! Recording with system services: control groups, sysprofd and debuginfod.

use crate::assertions::{assert_contains, assert_near};
use crate::sandbox::Sandbox;

const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

/// Creates a sandbox that every user can write to and run syscap in.
fn open_to_all() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run("chmod 777 . && cp $(command -v syscap) .");
    sandbox
}

#[test]
#[ignore = "needs root"]
fn an_ordinary_user_records_the_system_through_sysprofd() {
    let sandbox = open_to_all();
    // Debian 12's sysprofd copies no stacks. The first program is root's, and is running already.
    sandbox.build_as("chain", "chain.c", "-O0 -fno-omit-frame-pointer").run(&format!(
        "cp chain roots
         ALLOWED=nobody $FIXTURES/with_sysprofd.sh sh -ec './roots 30000 & sleep 0.2
             {AS_NOBODY} syscap record -a sh -c \"./chain 500; dd if=/dev/zero of=/dev/null bs=1M count=8000\"'"
    ));
    let stacks = sandbox.folded("");
    let time_of = |program: &str| {
        let own = stacks
            .0
            .iter()
            .filter(|(stack, _)| stack.starts_with(program) && stack.contains("main;a;b;spin"));
        own.map(|(_, value)| value).sum::<f64>()
    };
    assert_near(time_of(";chain;"), 500_000.0, 0.15);
    assert!(time_of(";roots;") > 100_000.0 && stacks.under("ksys_read") > 10_000.0, "{stacks:#?}");
    assert_contains(&sandbox.run("syscap info"), "the events come from sysprofd");
}

#[test]
#[ignore = "needs root"]
fn an_absent_refusing_or_unresponsive_sysprofd_is_reported() {
    let sandbox = open_to_all();
    let record = format!("{AS_NOBODY} syscap record -a true");
    for (script, cause) in [
        (format!("unshare --pid --fork --mount-proc {record}"), "there is no system bus"),
        (format!("$FIXTURES/with_sysprofd.sh {record}"), "polkit does not allow"),
        (
            format!("$FIXTURES/with_sysprofd.sh sh -c 'kill -STOP $SYSPROFD; {record}'"),
            "did not answer",
        ),
    ] {
        let outcome = sandbox.try_run(&script);
        assert_eq!(outcome.status, 125);
        assert_contains(&outcome.stderr, cause);
    }
}

#[test]
#[ignore = "needs root"]
fn recording_a_control_group_covers_only_its_members() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").build("split").run(
        r#"group=$(findmnt -nf -t cgroup2 -o TARGET)/syscap-test-$$
        mkdir -p $group/inner; trap "rmdir $group/inner $group" EXIT
        mkfifo cue ready
        sh -c "echo \$\$ >$group/inner/cgroup.procs; echo >ready; read x <cue; ./chain 600; echo >ready" &
        read x <ready
        syscap record --cgroup syscap-test-$$ sh -c './split 400; echo >cue; read x <ready'; wait"#,
    );
    let stacks = sandbox.folded("");
    stacks.assert_mostly("main;a;b;spin");
    assert_near(stacks.total(), 600_000.0, 0.1);
    assert_contains(
        &sandbox.try_run("syscap record --cgroup nowhere").stderr,
        "no control group nowhere",
    );
}

#[test]
#[ignore = "needs root"]
fn symbols_come_from_debuginfod_and_then_from_its_cache() {
    let sandbox = Sandbox::new();
    sandbox
        .build("chain")
        .build_as("unknown", "chain.c", "-O1 -s")
        .run("mkdir served; objcopy --only-keep-debug chain served/a.debug; strip chain");
    let client = "env -u http_proxy -u HTTP_PROXY -u all_proxy -u ALL_PROXY \
                  DEBUGINFOD_CACHE_PATH=$PWD/cache DEBUGINFOD_URLS=http://127.0.0.1:8002";
    let outcome = sandbox.try_run(&format!(
        r#"unshare --net --pid --fork --mount-proc bash -ec "ip link set lo up
        debuginfod -d :memory: -p 8002 -F served 2>/dev/null &
        for try in \$(seq 300); do
            DEBUGINFOD_CACHE_PATH=$PWD/try\$try DEBUGINFOD_URLS=http://127.0.0.1:8002 \
                debuginfod-find debuginfo ./chain &>/dev/null && break
            sleep 0.1
        done
        syscap record -q -o unasked ./chain
        {client} syscap record -q -o fetched ./chain
        kill -STOP \$!
        {client} DEBUGINFOD_TIMEOUT=1 syscap record -q -o cached sh -c './unknown; sleep 2; ./chain'
        rm -r cache
        {client} DEBUGINFOD_TIMEOUT=1 syscap record -q -o late ./chain""#
    ));
    assert_eq!(outcome.status, 0, "{outcome:?}");
    assert_contains(&outcome.stderr, "no more debug files from http://127.0.0.1:8002: timeout");
    // In `cached`, the request for the first program times out before the second one is looked up.
    for (capture, has_symbols) in
        [("unasked", false), ("fetched", true), ("cached", true), ("late", false)]
    {
        let stacks = sandbox.folded(&format!("{capture} --process chain"));
        assert_eq!(
            stacks.under("main;a;b;spin;step") > 0.8 * stacks.total(),
            has_symbols,
            "{capture}"
        );
    }
}

#[test]
fn debuginfod_follows_its_clients_settings() {
    let sandbox = Sandbox::new();
    sandbox.build("chain").run(
        r#"cp chain twin; dwz -m shared.debug -M /nowhere/shared.debug chain twin
           serve() { folder=served/buildid/$(readelf -n $1 | awk '/Build ID/ { print $3 }'); mkdir -p $folder; mv $1 $folder/debuginfo; }
           objcopy --only-keep-debug chain chain.debug; strip chain; serve chain.debug; serve shared.debug
           cat >server.py <<'END'
import http.server
class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        self.path = "/served" + self.path if self.headers["X-Token"] == "open" else "/none"
        super().do_GET()
server = http.server.HTTPServer(("127.0.0.1", 0), Handler)
print(server.server_port)
server.serve_forever()
END
           echo 'X-Token: open' >headers"#,
    );
    let mut server = sandbox.start("echo; exec python3 -u server.py 2>/dev/null");
    let url = format!("http://127.0.0.1:{}", server.read_line().trim());
    for (settings, has_symbols, warning) in [
        ("DEBUGINFOD_URLS=file://$PWD/served".to_owned(), true, ""),
        (
            "DEBUGINFOD_URLS=file://$PWD/served DEBUGINFOD_MAXSIZE=100".into(),
            false,
            "DEBUGINFOD_MAXSIZE",
        ),
        (
            "DEBUGINFOD_URLS=\"ima:enforcing file://$PWD/served\"".into(),
            false,
            "syscap cannot check",
        ),
        (format!("DEBUGINFOD_URLS={url}"), false, ""),
        (
            format!(
                "DEBUGINFOD_URLS={url} DEBUGINFOD_HEADERS_FILE=headers https_proxy={url}/unused"
            ),
            true,
            "",
        ),
    ] {
        let clean = "env -u http_proxy -u all_proxy -u ALL_PROXY -u no_proxy -u NO_PROXY DEBUGINFOD_CACHE_PATH=$PWD/cache";
        let outcome =
            sandbox.try_run(&format!("rm -rf cache; {clean} {settings} syscap record -q ./chain"));
        assert_contains(&outcome.stderr, warning);
        assert_eq!(
            sandbox.folded("").under("main;a;b;spin;step") > 0.0,
            has_symbols,
            "{settings}: {outcome:?}"
        );
    }
}
