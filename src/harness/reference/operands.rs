//! A group's random operands.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

use super::values::{Operand, Values, filled};
use crate::backend::{Buffer, Queue};
use crate::error::Result;
use crate::exec::{ALIGNMENT, ProblemBuffers};
use crate::harness::store::Init;
use crate::problem::{Dtype, Gemm, Numbers, Operands, Swizzle};

/// All of a group's As in one arena, and likewise its Bs, Cs and biases. The group is row-major, and all its problems
/// have the same types.
pub struct RandomOperands {
    pub group: Vec<Gemm>,
    pub offsets: Vec<Operands<usize>>,
    pub a: Numbers,
    pub b: Numbers,
    /// C before each call. It is poison, except for the elements that a nonzero beta scales.
    pub c: Numbers,
    pub bias: Numbers,
    pub bias_offsets: Vec<usize>,
    /// The ranges of A's bytes that hold a network's integer inputs.
    pub integers: Vec<Range<usize>>,
}

/// A copy of the operands in one device's memory.
pub struct DeviceOperands<'a> {
    operands: &'a RandomOperands,
    pub queue: Arc<Queue>,
    pub arenas: Operands<Buffer<u8>>,
    bias: Buffer<u8>,
    /// Whether it holds values that are only for timing.
    has_timed_values: Cell<bool>,
}

impl RandomOperands {
    /// Values are uniform up to their type's `max_magnitude`, which is what the tolerances assume.
    pub fn new(group: &[Gemm]) -> Self {
        Self::of(group, Init::Uniform)
    }

    fn of(group: &[Gemm], init: Init) -> Self {
        let ((offsets, lens), types) = (Self::lay_out(group), Self::types(group));
        let (mut c, mut of_c) =
            (Numbers::poisoned(types.c, lens.c), Values::new(init, Operand::C, types.c, 0));
        for (gemm, offsets) in group.iter().zip(&offsets).filter(|(gemm, _)| gemm.product().beta != 0.0) {
            for start in rows_of_c(gemm, offsets.c) {
                (start..start + gemm.n()).for_each(|index| c.set(index, of_c.draw(index)));
            }
        }
        let (mut a, mut b) =
            (filled(init, Operand::A, types.a, lens.a), filled(init, Operand::B, types.b, lens.b));
        for (gemm, offsets) in group.iter().zip(&offsets) {
            let [of_a, of_b] = Swizzle::of_inputs(gemm);
            of_a.inspect(|swizzle| swizzle.pad(&mut a, offsets.a));
            of_b.inspect(|swizzle| swizzle.pad(&mut b, offsets.b));
        }
        let mut bias_len = 0;
        let place_bias = |gemm: &Gemm| {
            let room = gemm.bias_elements().next_multiple_of(ALIGNMENT / types.c.bytes());
            bias_len += room;
            bias_len - room
        };
        let bias_offsets = group.iter().map(place_bias).collect();
        let bias = filled(init, Operand::Bias, types.c, bias_len);
        Self { group: group.to_vec(), offsets, a, b, c, bias, bias_offsets, integers: Vec::new() }
    }

    /// For a network, which reads its inputs from A and writes its outputs to C.
    pub fn for_network(dtype: Dtype, inputs: usize, outputs: usize) -> Self {
        Self {
            a: filled(Init::Uniform, Operand::A, dtype, inputs),
            c: Numbers::poisoned(dtype, outputs),
            ..Self::new(&[])
        }
    }

    /// The same operands with other values, for `DeviceOperands::load_for_timing`.
    pub fn with_values(&self, init: Init) -> Self {
        if !self.group.is_empty() {
            return Self::of(&self.group, init);
        }
        let mut a = filled(init, Operand::A, self.a.dtype(), self.a.len());
        for range in &self.integers {
            a.bytes_mut()[range.clone()].copy_from_slice(&self.a.bytes()[range.clone()]);
        }
        Self { a, ..Self::new(&[]) }
    }

    /// For f32 problems at these offsets in arenas of these lengths, as a layer's experts are. None has a bias or a beta.
    pub fn within(lens: Operands<usize>, group: Vec<Gemm>, offsets: Vec<Operands<usize>>) -> Self {
        let (b, bias_offsets) = (filled(Init::Uniform, Operand::B, Dtype::F32, lens.b), vec![0; group.len()]);
        Self { group, offsets, b, bias_offsets, ..Self::for_network(Dtype::F32, lens.a, lens.c) }
    }

    pub fn types(group: &[Gemm]) -> Operands<Dtype> {
        group.first().map(Gemm::stored_dtypes).unwrap_or_default()
    }

    /// Each problem's offsets, and the arenas' lengths. An empty problem gets no room: nothing may read it.
    pub fn lay_out(group: &[Gemm]) -> (Vec<Operands<usize>>, Operands<usize>) {
        let mut ends = Operands::<usize>::default();
        let place = |gemm: &Gemm| {
            if gemm.is_empty() {
                return ends;
            }
            let starts = ends
                .zip(gemm.stored_dtypes())
                .map(|(end, dtype)| end.next_multiple_of(dtype.elements_in(ALIGNMENT)));
            let [a, b] =
                Swizzle::of_inputs(gemm).map(|swizzle| swizzle.map_or(0, |swizzle| swizzle.elements()));
            let lens =
                gemm.elements().zip(Operands { a, b, c: 0 }).map(|(plain, swizzled)| plain.max(swizzled));
            ends = starts.zip(lens).map(|(start, len)| start + len);
            starts
        };
        (group.iter().map(place).collect(), ends)
    }

    /// The size of a group's A, B and C together.
    pub fn bytes(group: &[Gemm]) -> usize {
        let (_, lens) = Self::lay_out(group);
        lens.zip(Self::types(group)).map(|(len, dtype)| dtype.bytes_of(len)).into_array().iter().sum()
    }

    /// Whether a call's result depends on the one before.
    pub fn accumulates(&self) -> bool {
        self.group.iter().any(|gemm| gemm.product().beta != 0.0 && !gemm.is_empty())
    }

    pub fn upload(&self, queue: Arc<Queue>) -> Result<DeviceOperands<'_>> {
        let (a, b) = (queue.upload(self.a.bytes())?, queue.upload(self.b.bytes())?);
        let arenas = Operands { a, b, c: Buffer::new(&queue.device, self.c.bytes().len())? };
        let (bias, has_timed_values) = (queue.upload(self.bias.bytes())?, Cell::new(false));
        Ok(DeviceOperands { operands: self, bias, queue, arenas, has_timed_values })
    }
}

/// The offset of every row of every product of a problem, in increasing order.
pub fn rows_of_c(gemm: &Gemm, first: usize) -> impl Iterator<Item = usize> + use<> {
    let (rows, stride, leading) =
        (if gemm.is_empty() { 0 } else { gemm.m() }, gemm.strides().c, gemm.stored().c.leading);
    // Interleaved products alternate within each line of C.
    let (inner, inner_stride, outer_stride) = if stride < gemm.stored().c.span() {
        (gemm.count(), stride, leading)
    } else {
        (rows, leading, stride)
    };
    (0..gemm.count() * rows).map(move |row| first + row / inner * outer_stride + row % inner * inner_stride)
}

impl DeviceOperands<'_> {
    pub fn problems(&self) -> Result<Vec<ProblemBuffers>> {
        let RandomOperands { group, offsets, bias_offsets, .. } = self.operands;
        let types = RandomOperands::types(group);
        let views = |(problem, gemm): (usize, &Gemm)| {
            let all = self.arenas.as_ref().zip(offsets[problem].zip(types));
            let Operands { a, b, c } =
                all.map(|(arena, (offset, dtype))| arena.slice(dtype.bytes_of(offset)..));
            let bias =
                gemm.product().bias.map(|_| self.bias.slice(bias_offsets[problem] * types.c.bytes()..));
            Ok(ProblemBuffers { operands: Operands { a: a?, b: b?, c: c? }, bias: bias.transpose()? })
        };
        group.iter().enumerate().map(views).collect()
    }

    /// Replaces the values until an output is next asked for. No output is ever checked on these: zeros would hide
    /// nearly any fault, and the tolerances do not hold for correlated values.
    pub fn load_for_timing(&self, values: &RandomOperands) -> Result<()> {
        if self.has_timed_values.replace(true) {
            return Ok(());
        }
        if values.accumulates() {
            self.queue.write(&self.arenas.c, values.c.bytes())?;
        }
        self.write_inputs(values)
    }

    /// Calls `prepare` while A and B hold zeros, so that work which it does on them ahead of time gives a wrong result.
    pub fn with_inputs_hidden<T>(&self, prepare: impl FnOnce() -> Result<T>) -> Result<T> {
        [&self.arenas.a, &self.arenas.b]
            .into_iter()
            .try_for_each(|arena| self.queue.write(arena, &vec![0; arena.len()]))?;
        let prepared = prepare();
        self.has_timed_values.set(false);
        let restored = self.write_inputs(self.operands);
        // If `prepare` faulted the device, its own error says more.
        prepared.and_then(|prepared| restored.map(|()| prepared))
    }

    /// Names an input that no longer has the values which it was given.
    pub fn changed_input(&self) -> Result<Option<&'static str>> {
        let RandomOperands { a, b, bias, .. } = self.operands;
        for (name, buffer, values) in
            [("A or B", &self.arenas.a, a), ("A or B", &self.arenas.b, b), ("the bias", &self.bias, bias)]
        {
            if self.queue.download(buffer)? != values.bytes() {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    fn restore_inputs(&self) -> Result<()> {
        if self.has_timed_values.replace(false) { self.write_inputs(self.operands) } else { Ok(()) }
    }

    fn write_inputs(&self, RandomOperands { a, b, bias, .. }: &RandomOperands) -> Result<()> {
        let inputs = [(&self.arenas.a, a), (&self.arenas.b, b), (&self.bias, bias)];
        inputs.into_iter().try_for_each(|(buffer, values)| self.queue.write(buffer, values.bytes()))
    }

    /// Resets C, calls `compute` and returns C. If C starts as all poison, the reset does not synchronise.
    pub fn output_of(&self, compute: impl FnOnce() -> Result<()>) -> Result<Numbers> {
        self.restore_inputs()?;
        let (mut output, c) = (self.operands.c.clone(), &self.arenas.c);
        if self.operands.accumulates() {
            self.queue.write(c, output.bytes())?;
        } else {
            self.queue.fill(c, RandomOperands::types(&self.operands.group).c.poison())?;
        }
        compute()?;
        self.queue.read(c, output.bytes_mut()).map(|()| output)
    }

    /// Like `output_of`, for a range of C's elements.
    pub fn part_of_output(
        &self,
        part: Range<usize>,
        compute: impl FnOnce() -> Result<()>,
    ) -> Result<Numbers> {
        self.restore_inputs()?;
        let dtype = RandomOperands::types(&self.operands.group).c;
        let bytes = part.start * dtype.bytes()..part.end * dtype.bytes();
        let (mut output, c) = (Numbers::poisoned(dtype, part.len()), self.arenas.c.slice(bytes.clone())?);
        self.queue.write(&c, &self.operands.c.bytes()[bytes])?;
        compute()?;
        self.queue.read(&c, output.bytes_mut()).map(|()| output)
    }
}
