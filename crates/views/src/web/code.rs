//! Chooses and encodes the source text and the instructions that the page embeds. The page adds the costs.

use foldhash::HashMap;
use serde_json::{Map, Value, json};
use syscap_base::text::truncate;
use syscap_profile::{CallNode, CodeAddress, FunctionId, Selection};

use super::frames::{FrameTable, location_id};
use super::stacks::StackTable;
use crate::shared::IndexSet;
use crate::shared::annotation::{Annotation, Annotator, Instruction};
use crate::shared::shorten::shorten;
use crate::shared::sources::SourceFiles;

/// A heading above instructions names several inlined functions.
const INLINED_NAME_COLUMNS: usize = 32;
/// The table of lines has the text of this many lines by self value, and of as many by total value.
const MAX_LINES_WITH_TEXT: usize = 300;
const MAX_SOURCE_COLUMNS: usize = 300;
const MAX_ANNOTATED_FUNCTIONS: usize = 300;
/// The limit on the size of all annotations, before compression.
const MAX_ANNOTATION_BYTES: usize = 4 << 20;
/// In the ranking of a function that is not the user's own, its callees count with this factor.
const LIBRARY_TOTAL_WEIGHT: f64 = 0.05;

/// The rough self and total shares of each of the page's frames, by which code is ranked. A recursive frame
/// counts several times.
pub struct FrameShares(Vec<[f64; 2]>);

impl FrameShares {
    pub fn new(stacks: &StackTable<'_>, mut self_shares: Vec<f64>) -> Self {
        let tree = &stacks.tree;
        self_shares.resize(tree.nodes.len(), 0.0);
        let mut scripted: Vec<_> = stacks.without_interpreter.iter().collect();
        scripted.sort_unstable();
        for (&node, &stripped) in scripted {
            self_shares[stripped as usize] += self_shares[node as usize];
        }
        let mut totals = self_shares.clone();
        let mut shares = vec![[0.0; 2]; tree.frames.len()];
        for (node, &(parent, frame)) in tree.nodes.iter().enumerate().skip(1).rev() {
            totals[parent as usize] += totals[node];
            shares[frame as usize][0] += self_shares[node];
            shares[frame as usize][1] += totals[node];
        }
        Self(shares)
    }
}

/// Returns the keys with the largest sums of weights. Of equal keys, the first one wins.
fn heaviest<K: std::hash::Hash + Eq>(
    weights: impl Iterator<Item = (K, f64)>,
    count: usize,
) -> Vec<K> {
    let mut sums = indexmap::IndexMap::<K, f64, foldhash::fast::RandomState>::default();
    for (key, weight) in weights.filter(|&(_, weight)| weight > 0.0) {
        *sums.entry(key).or_default() += weight;
    }
    sums.sort_by(|_, a, _, b| b.total_cmp(a));
    sums.into_keys().take(count).collect()
}

/// Returns the text of the hottest lines, by `FILE:LINE`. The file is an index into the page's files.
pub fn line_texts(
    selection: &Selection<'_>,
    table: &FrameTable<'_>,
    shares: &FrameShares,
) -> Value {
    let hottest = |figure: usize| {
        let lines = table.frames.iter().zip(&shares.0).filter_map(move |(frame, shares)| {
            let location =
                Some(table.code.location(location_id(frame)?)).filter(|it| it.line > 0)?;
            Some(((location.file.as_deref()?, location.line), shares[figure]))
        });
        heaviest(lines, MAX_LINES_WITH_TEXT)
    };
    let lines: IndexSet<_> = [0, 1].into_iter().flat_map(hottest).collect();
    let sources = SourceFiles::read(&selection.profile.info, lines.iter().map(|&(file, _)| file));
    let texts = lines.into_iter().filter_map(|(file, number)| {
        let line = sources.line(file, number).filter(|line| !line.is_modified)?;
        let key = format!("{}:{number}", table.files.get_index_of(file)?);
        Some((key, truncate(line.text, MAX_SOURCE_COLUMNS).into()))
    });
    texts.collect::<Map<_, _>>().into()
}

/// Returns the annotations of the functions that matter most, by their indices in the page's functions.
pub fn annotations(
    selection: &Selection<'_>,
    table: &FrameTable<'_>,
    shares: &FrameShares,
) -> Value {
    let is_own = selection.filter.own_locations(table.code);
    let mut weights = Vec::<(FunctionId, f64)>::new();
    let mut share_at = HashMap::<CodeAddress, f64>::default();
    for (frame, &[own, total]) in table.frames.iter().zip(&shares.0) {
        let Some(id) = location_id(frame) else { continue };
        let location = table.code.location(id);
        if location.file.is_some() || location.address.is_some() {
            let callees = if is_own(id) { total } else { LIBRARY_TOTAL_WEIGHT * total };
            weights.push((location.function, own + callees));
        }
        if let Some(address) = location.address {
            *share_at.entry(address).or_default() += total;
        }
    }
    let mut annotations = Map::new();
    if weights.is_empty() {
        return annotations.into();
    }
    let mut annotator = Annotator::new(selection.profile);
    let cost_at = |address| share_at.get(&address).map_or(0, |share| (share * 1e12) as u64);
    let mut free_bytes = MAX_ANNOTATION_BYTES;
    for function in heaviest(weights.into_iter(), MAX_ANNOTATED_FUNCTIONS) {
        let json = annotation_json(&annotator.annotate(function, cost_at), table);
        if let Some(rest) = free_bytes.checked_sub(json.to_string().len())
            && let Some(index) = table.functions.get_index_of(&CallNode::Function(function))
        {
            free_bytes = rest;
            annotations.insert(index.to_string(), json);
        }
    }
    annotations.into()
}

fn annotation_json(annotation: &Annotation, table: &FrameTable<'_>) -> Value {
    let sources = annotation.sources.iter().map(|block| {
        let lines = block.lines.iter().map(|(number, text)| {
            json!([number, text.as_ref().map(|text| truncate(text, MAX_SOURCE_COLUMNS))])
        });
        json!({ "file": &*block.file, "warning": block.warning, "lines": lines.collect::<Value>() })
    });
    let mut places = IndexSet::<(&str, Option<&str>, u32)>::default();
    let mut listings = Vec::new();
    for listing in &annotation.listings {
        let mut instructions = Vec::new();
        for Instruction { start, len, address, text, target, frames } in &listing.instructions {
            let end = CodeAddress { offset: start.offset.saturating_add(*len), ..*start };
            let [first, end] =
                [*start, end].map(|at| table.addresses.partition_point(|&it| it < at));
            let sampled: Vec<usize> = (first..end).collect();
            let frames: Vec<_> = frames
                .iter()
                .map(|it| (&*it.function, it.file.as_deref(), it.line))
                .map(|place| places.insert_full(place).0)
                .collect();
            instructions.push(json!([format!("{address:x}"), text, target, frames, sampled]));
        }
        listings.push(json!({ "name": &*listing.function, "instructions": instructions }));
    }
    let places = places.iter().map(|(name, file, line)| {
        json!({ "name": shorten(name, INLINED_NAME_COLUMNS), "file": file, "line": line })
    });
    json!({
        "notes": annotation.notes,
        "sources": sources.collect::<Value>(),
        "places": places.collect::<Value>(),
        "listings": listings,
    })
}
