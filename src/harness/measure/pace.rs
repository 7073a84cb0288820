//! How fast the CPU is at this moment. A neighbour on its cores can halve that for seconds, with no scatter to show it.

use std::hint::black_box;
use std::time::Instant;

const SIDE: usize = 64;

/// The mean time of a fixed product on each thread. It uses no library, so no upgrade can change it.
pub fn pace_us() -> f64 {
    let each = rayon::broadcast(|_| {
        let (operand, mut c) = ([[0.5f32; SIDE]; SIDE], [[0f32; SIDE]; SIDE]);
        let (operand, start) = (black_box(&operand), Instant::now());
        for (sums, of_a) in c.iter_mut().zip(operand) {
            for (a, of_b) in of_a.iter().zip(operand) {
                sums.iter_mut().zip(of_b).for_each(|(sum, b)| *sum += a * b);
            }
        }
        black_box(&c);
        start.elapsed().as_secs_f64() * 1e6
    });
    each.iter().sum::<f64>() / each.len() as f64
}
