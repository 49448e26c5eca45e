//! Unwinds the stack copies of a `perf.data` file, with the binaries on this machine that are the
//! recorded ones.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;
use linux_perf_data::linux_perf_event_reader::SampleRecord;
use syscap_rt::unwind::{End, Registers, Unwinder};

use crate::address_map::AddressMap;
use crate::symbols::{Binary, Copied, Loaded, Space, open_regular};

pub type Maps = AddressMap<Option<Arc<Binary>>>;

/// A path, with the build id or else the inode that it had.
type Identity = (Vec<u8>, Option<String>, u64);

pub struct Binaries {
    known: HashMap<Identity, Option<Arc<Binary>>>,
    /// When the file was written, in seconds since 1970.
    recorded: i64,
    unwinder: Box<Unwinder<4096>>,
    addresses: Box<[u64]>,
}

impl Loaded for Option<Arc<Binary>> {
    fn binary(&self) -> Option<&Binary> {
        self.as_deref()
    }
}

impl Binaries {
    pub fn new(recorded: Option<i64>) -> Self {
        let (known, unwinder) = Default::default();
        Self {
            known,
            recorded: recorded.unwrap_or(i64::MAX),
            unwinder,
            addresses: vec![0; super::DEEPEST].into(),
        }
    }

    pub fn find(&mut self, identity: Identity) -> Option<Arc<Binary>> {
        let open = |(path, build_id, inode): &Identity| {
            let path = Path::new(OsStr::from_bytes(path));
            let at = |place: &Path| {
                Binary::open(open_regular(place).filter(|_| place.is_absolute())?, path, None)
            };
            let here = if path == Path::new("[vdso]") { Binary::vdso() } else { at(path) };
            let Some(id) = build_id else {
                return here.filter(|it| {
                    it.metadata()
                        .is_some_and(|file| file.ino() == *inode && file.ctime() <= self.recorded)
                });
            };
            // perf keeps a copy of each binary that it saw.
            let kept = || {
                at(&PathBuf::from(std::env::var_os("HOME")?).join(format!(
                    ".debug/.build-id/{}/{}/elf",
                    id.get(..2)?,
                    &id[2..]
                )))
            };
            let is_same = |binary: &Binary| binary.build_id() == Some(id);
            here.filter(is_same).or_else(|| kept().filter(is_same))
        };
        self.known
            .entry(identity)
            .or_insert_with_key(|identity| open(identity).map(Arc::new))
            .clone()
    }

    /// The user's half of a sample's stack, and whether it is whole. `None` if it has no copy of the
    /// stack. `version` changes with `maps`.
    pub fn unwind(
        &mut self,
        sample: &SampleRecord<'_>,
        maps: &Maps,
        version: u32,
    ) -> Option<(&[u64], bool)> {
        let (given, (bytes, len)) = sample.user_regs.as_ref().zip(sample.user_stack)?;
        let mut registers = Registers::default();
        let numbers = (0..64).filter(|number| Registers::KERNELS_MASK >> number & 1 != 0);
        for (number, dwarf_number) in numbers.zip(Registers::KERNELS_ORDER) {
            registers.0[dwarf_number] = given.get(number)?;
        }
        let bytes = bytes.as_slice();
        let copy = Copied { start: registers.sp(), bytes: bytes.get(..len as usize)? };
        let walk =
            self.unwinder.walk(registers, &Space { maps, version }, &copy, &mut self.addresses);
        Some((&self.addresses[..walk.len], walk.end == End::Root))
    }
}
