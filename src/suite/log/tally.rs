//! Counts a log's lines: equal calls become one group, and the rest are counted by reason.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::collections::hash_map::Entry;

use super::{Call, usual_types};
use crate::net::{SeededRnn, Single};
use crate::plan::require_network_type;
use crate::problem::{Dtype, Gemm};
use crate::suite::cells::{ACTIVATIONS, scalar, transpose_letter, word_for};
use crate::suite::grouping::{Names, Shapes};
use crate::suite::source::Contents;
use crate::suite::{Group, Origin, Recipe, Skipped, printable};

/// Reasons can quote a line, so a damaged file could have one for each.
const REASONS_KEPT: usize = 100;
const LONGEST_REASON: usize = 160;
const REASONS_SHOWN: usize = 10;
const LINES_SHOWN: usize = 3;

/// Where a line is counted.
#[derive(Clone, Copy)]
pub enum Slot {
    /// With its place among the convolutions, if it is one too.
    Group(usize, Option<usize>),
    Rnn(usize),
    Reason(usize),
}

pub struct Tally<'a> {
    file: &'a str,
    dtype: Option<Dtype>,
    most_rows: usize,
    rows: usize,
    /// Each distinct call's place in `calls`.
    places: HashMap<(Vec<Gemm>, Origin), usize>,
    calls: Vec<u64>,
    convolutions: Vec<Group>,
    convolution_places: HashMap<(Single, Dtype), usize>,
    rnns: Vec<Group>,
    rnn_places: HashMap<(SeededRnn, Dtype), usize>,
    /// With the first lines of each.
    reasons: Vec<(Skipped, Vec<usize>)>,
    caveats: Vec<&'static str>,
    lines: u64,
}

impl<'a> Tally<'a> {
    pub fn new(file: &'a str, dtype: Option<Dtype>, most_rows: usize) -> Self {
        let (places, calls, convolutions, convolution_places, reasons, caveats) = Default::default();
        Self {
            file,
            dtype,
            most_rows,
            rows: 0,
            places,
            calls,
            convolutions,
            convolution_places,
            rnns: Vec::new(),
            rnn_places: HashMap::new(),
            reasons,
            caveats,
            lines: 0,
        }
    }

    pub fn slot(
        &mut self,
        number: usize,
        call: Result<Call, String>,
        warn: &mut dyn FnMut(String),
    ) -> Result<Slot, String> {
        if let Ok(Call { rnn: Some(seeded), types, .. }) = call {
            let place = self.place_of_rnn(seeded, self.dtype.unwrap_or(types.a));
            return Ok(place.map_or_else(|reason| Slot::Reason(self.place_of(&reason)), Slot::Rnn));
        }
        let (file, caveat) = (self.file, call.as_ref().ok().and_then(|call| call.caveat));
        let single = call.as_ref().ok().and_then(|call| call.convolution);
        let launch = match call.and_then(|call| self.launch(call)) {
            Ok(launch) => launch,
            Err(reason) => return Ok(Slot::Reason(self.place_of(&reason))),
        };
        if let Some(caveat) = caveat.filter(|caveat| !self.caveats.contains(caveat)) {
            self.caveats.push(caveat);
            warn(format!("{file}:{number}: {caveat}"));
        }
        let convolution = single.and_then(|single| self.place_of_convolution(single, &launch));
        let place = match self.places.entry(launch) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) => {
                self.rows += new.key().0.len();
                if self.rows > self.most_rows {
                    let most = self.most_rows;
                    return Err(format!(
                        "{file}:{number}: it is over the limit of {most} distinct products; split it"
                    ));
                }
                self.calls.push(0);
                *new.insert(self.calls.len() - 1)
            }
        };
        Ok(Slot::Group(place, convolution))
    }

    fn place_of_convolution(
        &mut self,
        single: Single,
        (gemms, origin): &(Vec<Gemm>, Origin),
    ) -> Option<usize> {
        let dtype = gemms[0].dtype();
        require_network_type(dtype)
            .ok()
            .filter(|()| gemms[0].flop() > 0.0 && self.convolutions.len() < self.most_rows)?;
        Some(*self.convolution_places.entry((single, dtype)).or_insert_with(|| {
            let name = single.name() + &if dtype == Dtype::F32 { String::new() } else { format!(".{dtype}") };
            let (origin, network) = (Some(*origin), Some(Recipe::Logged(single)));
            self.convolutions.push(Group { calls: 0, origin, network, ..Group::new(name, gemms.clone()) });
            self.convolutions.len() - 1
        }))
    }

    fn place_of_rnn(&mut self, seeded: SeededRnn, dtype: Dtype) -> Result<usize, String> {
        let mut group =
            Group { calls: 0, ..Group::of_rnn(seeded, dtype).map_err(|error| error.to_string())? };
        group.name.extend((dtype != Dtype::F32).then(|| format!(".{dtype}")));
        match self.rnn_places.entry((group.rnn().expect("it is one").clone(), dtype)) {
            Entry::Occupied(known) => Ok(*known.get()),
            Entry::Vacant(_) if self.rnns.len() >= self.most_rows => {
                Err(format!("it is past the limit of {} distinct RNNs", self.most_rows))
            }
            Entry::Vacant(new) => {
                self.rnns.push(group);
                Ok(*new.insert(self.rnns.len() - 1))
            }
        }
    }

    /// Row-major, and in the type that was asked for.
    fn launch(&self, call: Call) -> Result<(Vec<Gemm>, Origin), String> {
        let types = self.dtype.map_or(call.types, usual_types);
        let mut gemms = Vec::with_capacity(call.products.len());
        for product in call.products {
            if types != call.types {
                let fits =
                    |value: f64| scalar(&value.to_string(), types.a).map_err(|why| format!("a scalar {why}"));
                fits(product.alpha).and(fits(product.beta))?;
            }
            gemms.push(Gemm::typed(product, types).map_err(|error| error.to_string())?.in_order(false));
        }
        // Equal shapes can pass a limit together.
        if gemms.len() > 1 {
            group_of(String::new(), &gemms).map_err(|error| error.to_string())?;
        }
        // A kernel is for one type.
        Ok((gemms, Origin { solution: call.origin.solution.filter(|_| types == call.types), ..call.origin }))
    }

    fn place_of(&mut self, reason: &str) -> usize {
        let reason = printable(&reason[..reason.floor_char_boundary(LONGEST_REASON)]);
        let known = self.reasons.iter().position(|(skipped, _)| skipped.reason == reason);
        known.unwrap_or_else(|| {
            if self.reasons.len() <= REASONS_KEPT {
                let reason = if self.reasons.len() < REASONS_KEPT { reason } else { "other reasons".into() };
                self.reasons.push((Skipped { reason, lines: 0, calls: 0 }, vec![]));
            }
            self.reasons.len() - 1
        })
    }

    pub fn count(&mut self, number: usize, slot: Slot, calls: u64) {
        self.lines += 1;
        let sum = match slot {
            Slot::Group(place, convolution) => {
                convolution.inspect(|&own| self.convolutions[own].calls += calls);
                &mut self.calls[place]
            }
            Slot::Rnn(place) => &mut self.rnns[place].calls,
            Slot::Reason(place) => {
                let (skipped, first_lines) = &mut self.reasons[place];
                skipped.lines += 1;
                if first_lines.len() < LINES_SHOWN {
                    first_lines.push(number);
                }
                &mut skipped.calls
            }
        };
        *sum = sum.saturating_add(calls);
    }

    /// The groups are in the order of their first lines, and the reasons from the commonest.
    pub fn finish(mut self, warn: &mut dyn FnMut(String)) -> Result<Contents, String> {
        let file = self.file;
        self.reasons.sort_by_key(|(skipped, _)| Reverse(skipped.lines));
        let named = self.named_reasons();
        if self.places.is_empty() && self.rnns.is_empty() {
            return Err(format!("{file}: it has no call that can be run: {}", named.join("; ")));
        }
        let skipped = Vec::from_iter(self.reasons.into_iter().map(|(skipped, _)| skipped));
        if !skipped.is_empty() {
            let lines: u64 = skipped.iter().map(|skipped| skipped.lines).sum();
            let calls = skipped.iter().map(|skipped| skipped.calls).fold(0, u64::saturating_add);
            let all_calls = self
                .calls
                .iter()
                .copied()
                .chain(self.rnns.iter().map(|own| own.calls))
                .fold(calls, u64::saturating_add);
            warn(format!(
                "{file}: skipped {lines} of {} lines ({calls} of {all_calls} calls), which nothing can run",
                self.lines
            ));
            named.iter().for_each(|reason| warn(format!("{file}: {reason}")));
        }
        let (mut launches, mut names) = (Vec::from_iter(self.places), Names::default());
        launches.sort_unstable_by_key(|&(_, place)| place);
        let groups = launches.into_iter().map(|((gemms, origin), place)| {
            let group = group_of(names.unused(name_of(&gemms)), &gemms)
                .map_err(|error| format!("{file}: {error}"))?;
            Ok(Group { calls: self.calls[place], origin: Some(origin), ..group })
        });
        let (groups, mut names) = (groups.collect::<Result<_, String>>()?, Names::default());
        self.convolutions
            .iter_mut()
            .chain(&mut self.rnns)
            .for_each(|group| group.name = names.unused(group.name.clone()));
        Ok(Contents { groups, skipped, convolutions: self.convolutions, rnns: self.rnns })
    }

    fn named_reasons(&self) -> Vec<String> {
        let (shown, rest) = self.reasons.split_at(self.reasons.len().min(REASONS_SHOWN));
        let counted = |lines| format!("{lines} line{}", if lines == 1 { "" } else { "s" });
        let mut named = Vec::from_iter(shown.iter().map(|(Skipped { reason, lines, .. }, first)| {
            let numbers = Vec::from_iter(first.iter().map(usize::to_string)).join(", ");
            let more = if *lines > first.len() as u64 { ", ..." } else { "" };
            format!("{} (at {numbers}{more}): {reason}", counted(*lines))
        }));
        if !rest.is_empty() {
            let lines = rest.iter().map(|(skipped, _)| skipped.lines).sum();
            named.push(format!("{} for rarer reasons", counted(lines)));
        }
        named
    }
}

fn group_of(name: String, gemms: &[Gemm]) -> crate::error::Result<Group> {
    let (mut group, mut shapes) = (Group::new(name, vec![]), Shapes::default());
    gemms.iter().try_for_each(|&gemm| shapes.add(0, &mut group, String::new(), gemm))?;
    Ok(group)
}

/// Such as `64x512x512.NT.b128.bf16.bias.relu`. A grouped call has its first product's name, and `.g` and its length.
fn name_of(gemms: &[Gemm]) -> String {
    let (gemm, own) = (&gemms[0], gemms[0].product());
    let mut name = format!("{gemm}.{}{}", transpose_letter(own.trans_a), transpose_letter(own.trans_b));
    let suffixes = [
        (gemms.len() > 1).then(|| format!("g{}", gemms.len())),
        (own.count > 1).then(|| format!("b{}", own.count)),
        (gemm.dtype() != Dtype::F32).then(|| gemm.dtype().to_string()),
        own.bias.map(|_| "bias".into()),
        own.activation.map(|_| word_for(ACTIVATIONS, own.activation).into()),
    ];
    suffixes.iter().flatten().for_each(|suffix| name.extend([".", suffix]));
    name
}
