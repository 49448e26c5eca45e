//! Checks the events that the tracker emits for processes which do not exist.

use syscap_format::{Nanos, Pid, Tid};
use syscap_symbols::maps::{FileId, MapRecord};

use crate::context::SourceContext;
use crate::fake_sink::{self, FakeSink, PID, at};

const CHILD: Pid = Pid(PID.0 + 1);
const WORKER: Tid = Tid(PID.0 + 2);

fn mapping() -> MapRecord {
    let path = b"//anon".to_vec();
    MapRecord { addresses: 100..200, offset: 0, file: FileId::Unknown, path, mapped_at: None }
}

/// A context in which `PID` runs `app --fast`, with one mapping.
fn running_app() -> SourceContext<FakeSink> {
    let mut fake = fake_sink::context();
    let context = fake.as_dyn();
    context.processes_mut().expect_arguments(PID, vec![b"app".into(), b"--fast".into()]);
    context.update_processes().exec(at(1, PID), "app".into()).unwrap();
    context.update_processes().map(at(2, PID), &mapping()).unwrap();
    context.update_processes().map(at(3, PID), &mapping()).unwrap();
    assert_eq!(
        fake.sink_mut().take_lines(),
        ["0 @1: exec app", "0 @1: command app --fast", "0 @2: map 100..200"]
    );
    fake
}

#[test]
fn a_child_inherits_mappings_and_gets_its_names_at_its_first_event() {
    let mut fake = running_app();
    fake.as_dyn().update_processes().fork(at(5, PID), PID.into(), CHILD, CHILD.into()).unwrap();
    assert_eq!(fake.sink_mut().take_lines(), ["0 @5: fork 1"]);
    let context = fake.as_dyn();
    assert!(context.processes().get(CHILD).unwrap().maps().find(150).is_some());
    context.announce_thread(at(6, CHILD), CHILD.into()).unwrap();
    context.announce_thread(at(7, CHILD), CHILD.into()).unwrap();
    assert_eq!(fake.sink_mut().take_lines(), ["1 @5: command app --fast", "1 @6: thread 1 app"]);
}

#[test]
fn a_child_gets_the_mappings_that_were_read_after_its_fork() {
    let mut fake = running_app();
    fake.as_dyn().update_processes().fork(at(2, PID), PID.into(), CHILD, CHILD.into()).unwrap();
    assert_eq!(fake.sink_mut().take_lines(), ["0 @2: fork 1", "1 @2: map 100..200"]);
}

#[test]
fn an_exec_waits_for_its_arguments_but_precedes_a_fork() {
    let mut fake = running_app();
    fake.as_dyn().update_processes().exec(at(5, PID), "next".into()).unwrap();
    assert!(fake.sink_mut().take_lines().is_empty());
    let context = fake.as_dyn();
    assert!(context.processes().awaits_arguments());
    assert!(context.processes().get(PID).unwrap().maps().is_empty());
    context.update_processes().fork(at(6, PID), PID.into(), CHILD, CHILD.into()).unwrap();
    assert_eq!(
        fake.sink_mut().take_lines(),
        ["0 @5: exec next", "0 @5: command next", "0 @6: fork 1"]
    );
}

#[test]
fn a_new_thread_name_is_emitted_only_if_the_thread_was_announced() {
    let mut fake = running_app();
    let context = fake.as_dyn();
    context.update_processes().fork(at(5, PID), PID.into(), PID, WORKER).unwrap();
    context.update_processes().rename_thread(at(6, PID), WORKER, "idle".into()).unwrap();
    context.announce_thread(at(7, PID), WORKER).unwrap();
    context.update_processes().rename_thread(at(8, PID), WORKER, "busy".into()).unwrap();
    assert_eq!(fake.sink_mut().take_lines(), ["0 @7: thread 2 idle", "0 @8: thread 2 busy"]);
}

#[test]
fn a_process_exits_with_its_last_thread_whose_name_is_kept() {
    let mut fake = running_app();
    let context = fake.as_dyn();
    context.update_processes().fork(at(5, PID), PID.into(), PID, WORKER).unwrap();
    context.update_processes().exit_thread(at(6, PID), PID.into()).unwrap();
    assert!(context.processes().is_running(PID));
    context.update_processes().exit_thread(at(7, PID), WORKER).unwrap();
    assert!(!context.processes().is_running(PID));
    context.announce_thread(at(8, PID), WORKER).unwrap();
    assert_eq!(fake.sink_mut().take_lines(), ["0 @7: exit", "0 @8: thread 2 app"]);
}

#[test]
fn a_thread_that_is_gone_when_proc_is_read_again_keeps_its_name() {
    let mut fake = running_app();
    let context = fake.as_dyn();
    context.update_processes().fork(at(5, PID), PID.into(), PID, WORKER).unwrap();
    context.update_processes().rename_thread(at(6, PID), WORKER, "busy".into()).unwrap();
    context.processes_mut().get_mut(PID).unwrap().data.replace_threads(Default::default());
    context.announce_thread(at(7, PID), WORKER).unwrap();
    assert_eq!(fake.sink_mut().take_lines(), ["0 @7: thread 2 busy"]);
}

#[test]
fn a_new_segment_is_told_of_running_processes_only() {
    let mut fake = running_app();
    let context = fake.as_dyn();
    context.announce_thread(at(4, PID), PID.into()).unwrap();
    context.update_processes().fork(at(5, PID), PID.into(), CHILD, CHILD.into()).unwrap();
    context.update_processes().exit_thread(at(6, CHILD), CHILD.into()).unwrap();
    fake.sink_mut().take_lines();
    fake.as_dyn().begin_segment(Nanos(10)).unwrap();
    fake.as_dyn().announce_thread(at(11, PID), PID.into()).unwrap();
    assert_eq!(
        fake.sink_mut().take_lines(),
        [
            "0 @10: running app",
            "0 @10: command app --fast",
            "0 @10: map 100..200",
            "0 @11: thread 0 app"
        ]
    );
}

#[test]
fn a_thread_whose_event_comes_before_its_creation_still_gets_its_name() {
    let mut fake = running_app();
    let context = fake.as_dyn();
    context.announce_thread(at(7, PID), WORKER).unwrap();
    context.update_processes().fork(at(5, PID), PID.into(), PID, WORKER).unwrap();
    context.update_processes().rename_thread(at(6, PID), WORKER, "worker".into()).unwrap();
    assert_eq!(fake.sink_mut().take_lines(), ["0 @5: thread 2 app", "0 @6: thread 2 worker"]);
}

#[test]
fn a_rename_that_is_reported_late_still_follows_the_old_name() {
    let mut fake = running_app();
    let context = fake.as_dyn();
    context.update_processes().fork(at(5, PID), PID.into(), PID, WORKER).unwrap();
    context.announce_thread(at(7, PID), WORKER).unwrap();
    context.update_processes().rename_thread(at(6, PID), WORKER, "worker".into()).unwrap();
    assert_eq!(fake.sink_mut().take_lines(), ["0 @7: thread 2 app", "0 @7: thread 2 worker"]);
}
