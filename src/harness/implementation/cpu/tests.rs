use super::gemm_crate::GemmCrate;
use super::schedule::{CpuStrategy, ThreadPool, prepare};
use crate::backend::cpu::Cpu;
use crate::backend::{Queue, SharedBackend, cpu};
use crate::error::{Error, Result};
use crate::exec::BoundProblem;
use crate::harness::implementation::context::downcast;
use crate::harness::reference::Reference;
use crate::harness::reference::operands::RandomOperands;
use crate::problem::{Activation, Bias, Dtype, Gemm, Product};

/// Checks every variant, and counts them.
fn check(strategies: &[CpuStrategy], group: &[Gemm]) -> Result<usize> {
    let device: SharedBackend = Cpu::guarded(*cpu::instruction_sets().last().unwrap(), 2, 1 << 20);
    let operands = RandomOperands::new(group);
    let (resident, reference) = (operands.upload(Queue::of(&device))?, Reference::new(&operands));
    let pool = ThreadPool::new(downcast(&device).unwrap());
    let problems = BoundProblem::all(group, &resident.queue, &resident.problems()?)?;
    let variants = prepare(&pool, &GemmCrate, strategies, vec![problems])?;
    for variant in &variants {
        let verdict = reference.check(&operands, &resident.output_of(|| variant[0].call())?);
        assert_eq!(verdict.fault, None, "{strategies:?} {:?} on {group:?}", variant[0].note());
    }
    Ok(variants.len())
}

#[test]
fn every_variant_is_right_with_tiles_epilogues_strides_and_a_wider_output() {
    let heads = Product::new(9, 6, 11).count(40).ldc(290).stride_c(7);
    let products = [
        heads.stride_a(0).stride_b(5).beta(0.5),
        heads.trans_a(true).lda(12).bias(Bias::PerRow).stride_bias(3).activation(Activation::Relu),
        Product::new(7, 30, 20)
            .trans_b(true)
            .alpha(0.5)
            .beta(-1.0)
            .bias(Bias::PerColumn)
            .activation(Activation::Gelu),
        Product::new(3, 4, 0).count(2).bias(Bias::PerColumn),
        Product::new(230, 110, 600).bias(Bias::PerRow),
        Product::new(40, 530, 300).trans_b(true).bias(Bias::PerColumn).activation(Activation::Relu),
    ];
    let wider = [(Dtype::F16, Dtype::F32), (Dtype::Bf16, Dtype::F32)];
    for (dtype, output) in Dtype::ALL.map(|dtype| (dtype, dtype.stored())).into_iter().chain(wider) {
        let group = products.map(|product| Gemm::with_output(product, dtype, output).unwrap());
        assert!(check(&[CpuStrategy::Loop, CpuStrategy::Spread], &group).unwrap() >= 2);
    }
}

#[test]
fn the_8_bit_types_are_left_to_the_vendor() {
    for dtype in [Dtype::Fp8, Dtype::Int8] {
        let gemm = Gemm::of(Product::new(4, 4, 4), dtype).unwrap();
        assert!(matches!(check(&[CpuStrategy::Loop], &[gemm]), Err(Error::Unsupported(_))));
    }
}
