//! A suite like `ragged` from another seed, for shapes that nothing was fitted to.

pub const NEW_SHAPES: &str = "ragged-new-seed.csv";
const MIN_SIZE: u32 = 16;

/// The suite's CSV file.
pub fn draw(seed: u32) -> String {
    let (mut random, mut text) = (fastrand::Rng::with_seed(seed.into()), "group,m,n,k\n".to_owned());
    for count in [8, 32, 256] {
        for (max_mn, max_k) in [(128, 128), (128, 512), (512, 128), (512, 512)] {
            for _ in 0..count {
                let [m, n, k] = [max_mn, max_mn, max_k].map(|max| random.u32(MIN_SIZE..=max));
                text += &format!("b{count}.mn{max_mn}.k{max_k},{m},{n},{k}\n");
            }
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::workload::Suite;

    #[test]
    fn it_has_the_built_in_groups_with_sizes_that_the_seed_decides() {
        let drawn = Suite::read("", "", draw(1).as_bytes(), None, &mut drop).unwrap().groups;
        let built_in = Suite::open("ragged".as_ref(), None, &[], &mut drop).unwrap().groups;
        assert_eq!(drawn.len(), built_in.len());
        for (drawn, built_in) in drawn.iter().zip(&built_in) {
            assert_eq!((&drawn.name, drawn.product_count()), (&built_in.name, built_in.product_count()));
            let [mn, k] = ["mn512", "k512"].map(|part| if drawn.name.contains(part) { 512 } else { 128 });
            for gemm in &drawn.products {
                assert!(gemm.sizes().iter().zip([mn, mn, k]).all(|(size, max)| (16..=max).contains(size)));
            }
        }
        assert!(draw(1) == draw(1) && draw(1) != draw(2));
    }
}
