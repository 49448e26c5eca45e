//! Counts the samples in each function, and copies the code of the hottest for the capture to embed.

use std::sync::{Arc, Weak};

use foldhash::HashMap;
use syscap_base::interpreters::Language;
use syscap_capture::code::{self, FunctionCode};
use syscap_capture::symbols::ModuleId;
use syscap_symbols::{Binary, Module, Symbolizer};

/// Identifies a binary by its address in memory, without keeping its file open.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BinaryKey(usize);

impl BinaryKey {
    pub fn of(binary: &Arc<Binary>) -> Self {
        Self(Arc::as_ptr(binary) as usize)
    }
}

/// The number of samples whose leaf is at each offset of each binary.
pub type LeafCounts = HashMap<(BinaryKey, u64), u64>;

/// The state for one segment.
#[derive(Default)]
pub struct HotCode {
    /// The weak reference keeps a binary's key from being reused.
    binaries: HashMap<BinaryKey, (Weak<Binary>, ModuleId)>,
    /// The functions, by their binary and the offset of their start.
    functions: HashMap<(BinaryKey, u64), SampledFunction>,
    total_samples: u64,
}

struct SampledFunction {
    samples: u64,
    len: usize,
    code: Option<Arc<FunctionCode>>,
}

impl HotCode {
    /// Makes the samples in a module count. An interpreter's code is of no use to a script's author.
    pub fn add_module(&mut self, module: &Module) {
        if let Some(binary) = &module.binary
            && !self.binaries.contains_key(&BinaryKey::of(binary))
            && Language::of_module(module.library()).is_none()
        {
            self.binaries.insert(BinaryKey::of(binary), (Arc::downgrade(binary), module.id()));
        }
    }

    pub fn count(&mut self, leaves: LeafCounts) {
        for ((key, offset), samples) in leaves {
            self.total_samples += samples;
            let binary = self.binaries.get(&key).and_then(|(binary, _)| binary.upgrade());
            if let Some(extent) = binary.and_then(|binary| binary.function_extent(offset)) {
                let len = (extent.end - extent.start) as usize;
                let unseen = SampledFunction { samples: 0, len, code: None };
                self.functions.entry((key, extent.start)).or_insert(unseen).samples += samples;
            }
        }
    }

    /// Copies the code in `binary` that is hot so far, because the binary is about to be closed.
    pub fn save_before_closing(&mut self, binary: &Arc<Binary>, symbolizer: &mut Symbolizer) {
        let key = BinaryKey::of(binary);
        let hottest = self.hottest();
        for &function in hottest.iter().filter(|(binary, _)| *binary == key) {
            self.copy(function, symbolizer);
        }
        self.binaries.retain(|&known, _| known != key || hottest.iter().any(|it| it.0 == key));
        self.functions.retain(|function, sampled| {
            hottest.contains(function) || (function.0 != key && sampled.code.is_none())
        });
    }

    /// Returns the code to embed.
    pub fn finish(mut self, symbolizer: &mut Symbolizer) -> Vec<Arc<FunctionCode>> {
        self.hottest().into_iter().filter_map(|function| self.copy(function, symbolizer)).collect()
    }

    fn hottest(&self) -> Vec<(BinaryKey, u64)> {
        let candidates = self.functions.iter().map(|(&key, it)| (it.samples, it.len, key));
        code::choose(candidates.collect(), self.total_samples)
    }

    fn copy(
        &mut self,
        key: (BinaryKey, u64),
        symbolizer: &mut Symbolizer,
    ) -> Option<Arc<FunctionCode>> {
        let function = self.functions.get_mut(&key)?;
        if function.code.is_none() {
            let (binary, module) = self.binaries.get(&key.0)?;
            function.code =
                symbolizer.function_code(&binary.upgrade()?, module.clone(), key.1).map(Arc::new);
        }
        function.code.clone()
    }
}
