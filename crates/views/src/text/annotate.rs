//! Prints one function's source and instructions, each line with its cost.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Result, bail};
use foldhash::HashMap;
use serde_json::{Value, json};
use syscap_base::text::{escape_control, file_name, percent, truncate};
use syscap_capture::symbols::SourceFrame;
use syscap_profile::{CodeAddress, FunctionId, FunctionKind, Selection};

use super::flat::{VALUE_TITLES, value_cells};
use super::header;
use super::options::View;
use super::style::{bold, dim, yellow};
use crate::shared::annotation::{Annotation, Annotator, Instruction, Listing};
use crate::shared::instances::InstanceHints;
use crate::shared::shorten::{abbreviates, shorten, split_hint};
use crate::shared::source_extent::bare_name;

const MAX_OTHER_MATCHES: usize = 5;

/// A self value and a total value.
type Cost = [u64; 2];

pub struct AnnotatedFunction<'a> {
    selection: &'a Selection<'a>,
    function: FunctionId,
    cost: Cost,
    /// The cooler functions that match the name as well.
    other_matches: Vec<FunctionId>,
    annotation: Annotation,
    line_costs: HashMap<(&'a str, u32), Cost>,
    address_costs: BTreeMap<CodeAddress, Cost>,
}

impl<'a> AnnotatedFunction<'a> {
    /// Annotates the hottest function that `name` matches. A whole name is preferred to a name
    /// without its scope or arguments, that to any part of a name, and that to an abbreviation.
    pub fn new(selection: &'a Selection<'a>, name: &str) -> Result<Self> {
        let code = &selection.profile.code;
        let values = selection.self_values();
        let mut functions: Vec<_> =
            selection.stacks.sums_by(&values, |id| code.location(id).function).collect();
        functions.retain(|&(id, _)| code.function(id).kind() != FunctionKind::Marker);
        let whole = |id: FunctionId| &*code.function(id).name;
        let rules: [&dyn Fn(FunctionId) -> bool; 4] = [
            &|id| whole(id) == name || code.label(id) == name,
            &|id| whole(id).contains(name) && bare_name(whole(id)) == bare_name(name),
            &|id| whole(id).contains(name),
            &|id| abbreviates(name, whole(id)),
        ];
        let closest = rules.iter().find(|matches| functions.iter().any(|&(id, _)| matches(id)));
        functions.retain(|&(id, _)| closest.is_some_and(|matches| matches(id)));
        if split_hint(name).is_some() {
            let names = functions.iter().map(|&(id, _)| whole(id));
            let hints = InstanceHints::new(names, code.function_names());
            if functions.iter().any(|&(id, _)| hints.has_hint_of(whole(id), name)) {
                functions.retain(|&(id, _)| hints.has_hint_of(whole(id), name));
            }
        }
        functions.sort_by_key(|&(_, [own, total])| std::cmp::Reverse((total, own)));
        let Some((&(function, cost), others)) = functions.split_first() else {
            bail!(
                "no function in the selected stacks has {name} in its name; `syscap report --limit 0` \
                 lists them, and says if any lack a name"
            )
        };

        let line_of = |id| {
            let location = code.location(id);
            let file = location.file.as_deref().filter(|_| location.function == function)?;
            Some((file, location.line))
        };
        let line_costs = selection.stacks.sums_by(&values, line_of);
        let address_costs = selection.stacks.sums_by(&values, |id| code.location(id).address);
        let address_costs: BTreeMap<_, _> =
            address_costs.filter_map(|(address, cost)| Some((address?, cost))).collect();
        let total_at = |address| address_costs.get(&address).map_or(0, |[_, total]| *total);
        Ok(Self {
            selection,
            function,
            cost,
            other_matches: others.iter().map(|&(id, _)| id).collect(),
            annotation: Annotator::new(selection.profile).annotate(function, total_at),
            line_costs: line_costs.filter_map(|(line, cost)| Some((line?, cost))).collect(),
            address_costs,
        })
    }

    fn line_cost(&self, file: &str, line: u32) -> Cost {
        self.line_costs.get(&(file, line)).copied().unwrap_or_default()
    }

    fn instruction_cost(&self, Instruction { start, len, .. }: &Instruction) -> Cost {
        let end = CodeAddress { offset: start.offset.saturating_add(*len), ..*start };
        let costs = self.address_costs.range(*start..end).map(|(_, cost)| cost);
        costs.fold([0; 2], |[own, total], cost| [own + cost[0], total.saturating_add(cost[1])])
    }

    /// A row without a cost has blank cells, so that the others stand out.
    fn cells(&self, [own, total]: Cost) -> String {
        match total {
            0 => " ".repeat(VALUE_TITLES.len()),
            _ => value_cells(self.selection, own, total),
        }
    }

    pub fn print(&self, out: &mut dyn Write, width: usize) -> io::Result<()> {
        let Selection { profile, total, .. } = self.selection;
        header::print(out, self.selection, View::Lines, width)?;
        let function = profile.code.function(self.function);
        let [own, with_callees] = self.cost.map(|value| percent(value, *total));
        let name = bold(&escape_control(&function.name));
        let library = escape_control(&function.library);
        writeln!(out, "\n{name} in {library}: {own} self, {with_callees} total")?;
        for &other in self.other_matches.iter().take(MAX_OTHER_MATCHES) {
            let name = escape_control(profile.code.label(other));
            writeln!(out, "{}", dim(&format!("This also matches, and costs less: {name}")))?;
        }
        for note in &self.annotation.notes {
            writeln!(out, "{}", yellow(&header::wrap(note, width, "").join("\n")))?;
        }

        let free_width = width.saturating_sub(VALUE_TITLES.len() + 1);
        for block in &self.annotation.sources {
            writeln!(
                out,
                "\n{}",
                bold(&format!("{VALUE_TITLES} {}", escape_control(&block.file)))
            )?;
            if let Some(warning) = block.warning {
                writeln!(out, "{}", yellow(warning))?;
            }
            for (number, text) in &block.lines {
                let text =
                    format!("{number:>5}  {}", escape_control(text.as_deref().unwrap_or("")));
                let cells = self.cells(self.line_cost(&block.file, *number));
                writeln!(out, "{cells} {}", truncate(text.trim_end(), free_width))?;
            }
        }
        for listing in &self.annotation.listings {
            self.print_listing(out, listing, free_width)?;
        }
        Ok(())
    }

    fn print_listing(
        &self,
        out: &mut dyn Write,
        listing: &Listing,
        width: usize,
    ) -> io::Result<()> {
        let name = &self.selection.profile.code.function(self.function).name;
        let is_inlined = !name.starts_with(&*listing.function);
        let lead = if is_inlined { "Instructions inlined into" } else { "Instructions in" };
        let title = shorten(&listing.function, width.saturating_sub(lead.len() + 1));
        writeln!(out, "\n{}", bold(&format!("{VALUE_TITLES} {lead} {title}")))?;
        let mut previous: &[SourceFrame] = &[];
        for instruction in &listing.instructions {
            let frames = &instruction.frames;
            let common = frames.iter().zip(previous).take_while(|(new, old)| new == old).count();
            // After inlined code, the line that it belongs to is named again.
            let common = if previous.len() > common && frames.len() == common {
                common.saturating_sub(1)
            } else {
                common
            };
            for (depth, frame) in frames.iter().enumerate().skip(common) {
                if let Some(heading) = self.heading(frame, depth, width) {
                    writeln!(out, "{} {}", self.cells([0; 2]), dim(&heading))?;
                }
            }
            previous = frames;
            let mut text = format!("{:>9x}:  {}", instruction.address, instruction.text);
            if let Some(target) = &instruction.target {
                text += &format!(
                    "  <{}>",
                    shorten(target, width.saturating_sub(text.len() + 4).max(20))
                );
            }
            writeln!(out, "{} {text}", self.cells(self.instruction_cost(instruction)))?;
        }
        Ok(())
    }

    /// Names a line of the annotated function, or at a greater depth a function that is inlined there.
    fn heading(&self, frame: &SourceFrame, depth: usize, width: usize) -> Option<String> {
        let file = frame.file.as_deref()?;
        let place = match frame.line {
            0 => file_name(file).to_owned(),
            line => format!("{}:{line}", file_name(file)),
        };
        let heading = if depth == 0 {
            let blocks = self
                .annotation
                .sources
                .iter()
                .filter(|it| *it.file == *file && it.warning.is_none());
            let mut lines = blocks.flat_map(|block| &block.lines);
            let text = lines
                .find(|(number, _)| *number == frame.line)
                .and_then(|(_, text)| text.as_deref());
            format!("{place}  {}", text.unwrap_or("").trim())
        } else {
            let indent = " ".repeat(depth.min(width / 4));
            let name =
                shorten(&frame.function, width.saturating_sub(indent.len() + place.len() + 12));
            format!("{indent}inlined {name} at {place}")
        };
        Some(truncate(escape_control(&heading).trim_end(), width))
    }

    pub fn to_json(&self) -> Value {
        let Selection { profile, metric, .. } = self.selection;
        let function = profile.code.function(self.function);
        let sources = self.annotation.sources.iter().map(|block| {
            let lines = block.lines.iter().map(|(number, text)| {
                let [own, total] = self.line_cost(&block.file, *number);
                json!({ "line": number, "source": text, "self": own, "total": total })
            });
            json!({ "file": block.file, "warning": block.warning, "lines": lines.collect::<Value>() })
        });
        let instruction_json = |instruction: &Instruction| {
            let [own, total] = self.instruction_cost(instruction);
            let frames = instruction.frames.iter().map(|frame| {
                let line = Some(frame.line).filter(|&line| line > 0);
                json!({ "name": frame.function, "file": frame.file, "line": line })
            });
            json!({
                "address": instruction.address,
                "text": instruction.text,
                "target": instruction.target,
                "frames": frames.collect::<Value>(),
                "self": own,
                "total": total,
            })
        };
        let listings = self.annotation.listings.iter().map(|listing| {
            let instructions: Value = listing.instructions.iter().map(instruction_json).collect();
            json!({ "name": listing.function, "instructions": instructions })
        });
        let other_matches: Value =
            self.other_matches.iter().map(|&id| profile.code.label(id)).collect();
        json!({
            "metric": metric.name(),
            "unit": metric.unit().name(),
            "total": self.selection.total,
            "trust": header::trust_json(self.selection),
            "function": {
                "name": function.name,
                "library": function.library,
                "self": self.cost[0],
                "total": self.cost[1],
            },
            "other_matches": other_matches,
            "notes": self.annotation.notes,
            "sources": sources.collect::<Value>(),
            "listings": listings.collect::<Value>(),
        })
    }
}
