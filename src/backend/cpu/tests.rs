//! Tests of the CPU's own paths. The tests of `exec` and `net` also run on each instruction set.

use proptest::prelude::*;

use super::*;
use crate::backend::Queue;
use crate::exec::Executable;
use crate::harness::reference::Reference;
use crate::harness::reference::operands::RandomOperands;
use crate::plan::Planner;
use crate::plan::tests::seeded;
use crate::problem::{Activation, Bias, Dtype, Gemm, Product};

/// Products for each code path: square, many tiny ones, skinny in M, skinny in N, and with a large K.
fn products() -> impl Strategy<Value = Product> {
    let sizes = prop_oneof![
        (1..600usize, 1..200usize, 0..300usize, 1..2usize),
        (1..20usize, 1..40usize, 0..20usize, 1..300usize),
        (1..5usize, 1..3000usize, 1..300usize, 1..2usize),
        (1..700usize, 1..5usize, 1..1200usize, 1..3usize),
        (1..40usize, 1..70usize, 1000..9000usize, 1..2usize),
    ];
    (sizes, any::<[bool; 2]>(), 0..4).prop_map(|((m, n, k, count), [trans_a, trans_b], epilogue)| {
        let product = Product::new(m, n, k).count(count).trans_a(trans_a).trans_b(trans_b);
        match epilogue {
            0 => product.beta(1.0),
            1 => product.alpha(0.5).bias(Bias::PerColumn).activation(Activation::Relu),
            _ => product,
        }
    })
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_plan_is_right_on_guarded_memory_and_gives_the_same_bits_on_any_threads(
        products in prop::collection::vec(products(), 1..4),
        dtype in prop::sample::select(&[Dtype::F32, Dtype::F16, Dtype::Bf16, Dtype::F64][..]),
        threads in prop::sample::select(&[1, 2, 7, 64][..]),
        l2_bytes in prop::sample::select(&[128 << 10, 2 << 20, 32 << 20][..]),
    ) {
        let group = Vec::from_iter(products.into_iter().map(|product| Gemm::of(product, dtype).unwrap()));
        let workload = RandomOperands::new(&group);
        let reference = Reference::new(&workload);
        for isa in instruction_sets() {
            let plan = Planner::new(Arch::Cpu(CpuArch { isa, threads, l2_bytes })).plan(&group).unwrap();
            let [serial, parallel] = [1, 3].map(|running| {
                let queue = Queue::of(&Cpu::guarded(isa, running, l2_bytes));
                let resident = workload.upload(queue.clone()).unwrap();
                let bound = Executable::bind_gemms(&plan, &queue, resident.problems().unwrap(), None).unwrap();
                resident.output_of(|| bound.run()).unwrap()
            });
            prop_assert_eq!(reference.check(&workload, &serial).fault, None, "{:?} {}", isa, plan.choice());
            prop_assert!(serial == parallel, "{:?} {}", isa, plan.choice());
        }
    }
}

#[test]
fn a_single_product_is_spread_over_threads_and_tiny_ones_are_batched() {
    let planner = Planner::new(Arch::Cpu(CpuArch { isa: Isa::Avx2, threads: 8, l2_bytes: 1 << 20 }));
    let plan = |m, n, k, count| planner.plan(&[Gemm::new(m, n, k, count).unwrap()]).unwrap();
    assert!(plan(256, 256, 256, 1).blocks() >= 8);
    assert!(plan(1, 2, 8_000_000, 1).tilings()[0][2] >= 8);
    assert!((8..5000).contains(&plan(2, 3, 2, 500_000).blocks()));
    assert_eq!(plan(4, 4, 4, 1).blocks(), 1);
}
