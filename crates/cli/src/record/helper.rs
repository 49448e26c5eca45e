//! Sysprof's privileged helper, which opens perf events and reads `/proc` for whom polkit allows.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use perf_event_open_sys::bindings::perf_event_attr;
use zbus::Message;
use zbus::blocking::{Connection, MessageIterator};
use zbus::zvariant::serialized::Context;
use zbus::zvariant::{self, NATIVE_ENDIAN, Value};

use super::signals;
use crate::text::say;

const NAME: &str = "org.gnome.Sysprof3";
const PATH: &str = "/org/gnome/Sysprof3";
const INTERFACE: &str = "org.gnome.Sysprof3.Service";
const ANSWER_TIME: Duration = Duration::from_secs(5);
/// polkit may ask the user for a password first.
const PASSWORD_TIME: Duration = Duration::from_secs(60);

/// Set once polkit has agreed.
static BUS: OnceLock<Connection> = OnceLock::new();

/// From now on the other functions here work.
pub fn enlist() -> Result<()> {
    let bus = within(ANSWER_TIME, || {
        let bus = Connection::system().map_err(|_| anyhow!("there is no system bus"))?;
        bus.call_method(Some(NAME), PATH, Some("org.freedesktop.DBus.Peer"), "Ping", &())
            .map_err(|_| anyhow!("it is not on the system bus"))?;
        Ok(bus)
    })?;
    let bus = within(PASSWORD_TIME, move || match proc_file(&bus, "/proc/version") {
        Ok(_) => Ok(bus),
        Err(_) => bail!("polkit does not allow this user org.gnome.sysprof3.profile"),
    })?;
    BUS.get_or_init(|| bus);
    Ok(())
}

/// A file in `/proc` as root sees it. A helper that has once been silent is not asked again.
pub fn read(path: &str) -> Option<Vec<u8>> {
    static SILENT: OnceLock<()> = OnceLock::new();
    let (bus, path) = (BUS.get().filter(|_| SILENT.get().is_none())?, path.to_owned());
    let answer = within(ANSWER_TIME, move || Ok(proc_file(bus, &path).ok()));
    answer.inspect_err(|_| _ = SILENT.set(())).ok()?
}

/// An event on all that runs on `cpu`. The helper passes over the fields that it does not know.
pub fn open_event(attr: perf_event_attr, cpu: u32) -> Result<OwnedFd> {
    let Some(bus) = BUS.get() else { bail!("Sysprof's helper is not in use") };
    // It wants a period even of an event that takes no samples.
    let period = if attr.sample_period == 0 { 1 << 32 } else { attr.sample_period };
    ensure!(
        period >= 100_000,
        "Sysprof's helper allows no period below 100,000, or rate above 10,000"
    );
    within(ANSWER_TIME, move || {
        let flags = [
            ("disabled", attr.disabled()),
            ("exclude_idle", attr.exclude_idle()),
            ("mmap", attr.mmap()),
            ("mmap2", attr.mmap2()),
            ("comm", attr.comm()),
            ("task", attr.task()),
            ("sample_id_all", attr.sample_id_all()),
            ("use_clockid", attr.use_clockid()),
        ];
        let numbers = [
            ("type", Value::U32(attr.type_)),
            ("config", Value::U64(attr.config)),
            ("sample_period", Value::U64(period)),
            ("sample_type", Value::U64(attr.sample_type)),
            ("sample_regs_user", Value::U64(attr.sample_regs_user)),
            ("sample_stack_user", Value::U32(attr.sample_stack_user)),
            ("clockid", Value::I32(attr.clockid)),
        ];
        let flags = flags.map(|(key, bit)| (key, Value::Bool(bit != 0)));
        let fields: HashMap<_, _> = flags.into_iter().chain(numbers).collect();
        let (any_process, no_group) = (-1i32, -1i32);
        let arguments = (fields, any_process, cpu as i32, no_group, 0u64);
        let body = zvariant::to_bytes(Context::new_dbus(NATIVE_ENDIAN, 0), &arguments)?;
        let call = Message::method_call(PATH, "PerfEventOpen")?.destination(NAME)?;
        // SAFETY: the body fits the signature. A handle is written as an index is, and -1, which
        // `zbus` has no type for, stands for none.
        let call =
            unsafe { call.interface(INTERFACE)?.build_raw_body(&body, "a{sv}iiht", vec![]) }?;
        let (serial, incoming) = (call.primary_header().serial_num(), MessageIterator::from(bus));
        bus.send(&call)?;
        for message in incoming {
            let message = message?;
            if message.header().reply_serial() == Some(serial) {
                if message.message_type() == zbus::message::Type::Error {
                    bail!(zbus::Error::from(message));
                }
                return Ok(message.body().deserialize::<zvariant::OwnedFd>()?.into());
            }
        }
        bail!("the system bus has closed")
    })
}

fn proc_file(bus: &Connection, path: &str) -> zbus::Result<Vec<u8>> {
    let path = [path.as_bytes(), b"\0"].concat();
    let reply = bus.call_method(Some(NAME), PATH, Some(INTERFACE), "GetProcFile", &(path,))?;
    let mut bytes: Vec<u8> = reply.body().deserialize()?;
    bytes.pop_if(|last| *last == 0);
    Ok(bytes)
}

/// Leaves `work` behind on its thread when the time is up, or at Ctrl-C.
fn within<T: Send + 'static>(
    time: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let ((sender, result), start) = (mpsc::channel(), Instant::now());
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    let mut has_said = time != PASSWORD_TIME;
    loop {
        match result.recv_timeout(Duration::from_millis(250)) {
            Err(RecvTimeoutError::Timeout) => {}
            result => return result?,
        }
        ensure!(start.elapsed() < time, "it did not answer in {} s", time.as_secs());
        ensure!(!signals::is_end_pending(), "interrupted");
        if !std::mem::replace(&mut has_said, true) {
            say!("waiting for polkit to allow Sysprof's helper");
        }
    }
}
