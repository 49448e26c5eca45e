//! A D-Bus client for sysprofd, Sysprof's privileged service. sysprofd opens perf events and reads
//! `/proc` on behalf of the users that polkit authorizes.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use perf_event_open_sys::bindings::perf_event_attr;
use zbus::Message;
use zbus::blocking::{Connection, MessageIterator};
use zbus::zvariant::serialized::Context;
use zbus::zvariant::{self, NATIVE_ENDIAN, Value};

use crate::signals;

const BUS_NAME: &str = "org.gnome.Sysprof3";
const OBJECT_PATH: &str = "/org/gnome/Sysprof3";
const INTERFACE: &str = "org.gnome.Sysprof3.Service";
const REPLY_TIMEOUT: Duration = Duration::from_secs(5);
/// polkit may ask the user for a password first.
const AUTHORIZATION_TIMEOUT: Duration = Duration::from_secs(60);

/// The connection to the system bus, which is set once polkit has authorized this user.
static BUS: OnceLock<Connection> = OnceLock::new();

/// Connects to sysprofd and gets authorization. The other functions here fail until this succeeds.
pub fn connect() -> Result<()> {
    let bus = with_timeout(REPLY_TIMEOUT, || {
        let bus = Connection::system().map_err(|_| anyhow!("there is no system bus"))?;
        bus.call_method(
            Some(BUS_NAME),
            OBJECT_PATH,
            Some("org.freedesktop.DBus.Peer"),
            "Ping",
            &(),
        )
        .map_err(|_| anyhow!("it is not on the system bus"))?;
        Ok(bus)
    })?;
    let bus =
        with_timeout(AUTHORIZATION_TIMEOUT, move || match get_proc_file(&bus, "/proc/version") {
            Ok(_) => Ok(bus),
            Err(_) => bail!("polkit does not allow this user org.gnome.sysprof3.profile"),
        })?;
    BUS.get_or_init(|| bus);
    Ok(())
}

/// Reads a file in `/proc` as root sees it. After one call has timed out, sysprofd is not asked
/// again.
pub fn read_proc_file(path: &str) -> Option<Vec<u8>> {
    static IS_UNRESPONSIVE: AtomicBool = AtomicBool::new(false);
    let bus = BUS.get()?;
    if IS_UNRESPONSIVE.load(Ordering::Relaxed) {
        return None;
    }
    let path = path.to_owned();
    match with_timeout(REPLY_TIMEOUT, move || Ok(get_proc_file(bus, &path).ok())) {
        Ok(contents) => contents,
        Err(_) => {
            IS_UNRESPONSIVE.store(true, Ordering::Relaxed);
            None
        }
    }
}

/// Opens an event on everything that runs on `cpu`. sysprofd ignores fields that it does not know.
pub fn open_event(attr: perf_event_attr, cpu: u32) -> Result<OwnedFd> {
    let Some(bus) = BUS.get() else { bail!("the recorder is not connected to sysprofd") };
    // sysprofd requires a period even for an event that takes no samples.
    let period = if attr.sample_period == 0 { 1 << 32 } else { attr.sample_period };
    ensure!(period >= 100_000, "sysprofd allows no period below 100,000 and no rate above 10,000");
    with_timeout(REPLY_TIMEOUT, move || {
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
        let any_process = -1i32;
        let no_group = -1i32;
        let arguments = (fields, any_process, cpu as i32, no_group, 0u64);
        let body = zvariant::to_bytes(Context::new_dbus(NATIVE_ENDIAN, 0), &arguments)?;
        let call = Message::method_call(OBJECT_PATH, "PerfEventOpen")?.destination(BUS_NAME)?;
        // SAFETY: the body matches the signature. D-Bus encodes a file descriptor (`h`) as a 32-bit
        // index. The index -1 means none, and `zbus` has no type that can express it.
        let call =
            unsafe { call.interface(INTERFACE)?.build_raw_body(&body, "a{sv}iiht", vec![]) }?;
        let serial = call.primary_header().serial_num();
        let incoming = MessageIterator::from(bus);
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

fn get_proc_file(bus: &Connection, path: &str) -> zbus::Result<Vec<u8>> {
    let path = [path.as_bytes(), b"\0"].concat();
    let reply =
        bus.call_method(Some(BUS_NAME), OBJECT_PATH, Some(INTERFACE), "GetProcFile", &(path,))?;
    // As a `Vec`, the megabytes of `/proc/kallsyms` would be decoded one byte at a time.
    let body = reply.body();
    let bytes: &[u8] = body.deserialize()?;
    Ok(bytes.strip_suffix(b"\0").unwrap_or(bytes).to_vec())
}

/// Runs `work` on another thread, and abandons that thread after `timeout` or at Ctrl-C.
fn with_timeout<T: Send + 'static>(
    timeout: Duration,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (sender, receiver) = mpsc::channel();
    let start = Instant::now();
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    let mut should_announce_wait = timeout == AUTHORIZATION_TIMEOUT;
    loop {
        match receiver.recv_timeout(Duration::from_millis(250)) {
            Err(RecvTimeoutError::Timeout) => {}
            result => return result?,
        }
        ensure!(start.elapsed() < timeout, "it did not answer in {} s", timeout.as_secs());
        ensure!(!signals::is_stop_pending(), "interrupted");
        if std::mem::take(&mut should_announce_wait) {
            log::warn!("waiting for polkit to authorize the use of sysprofd");
        }
    }
}
