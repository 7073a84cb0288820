//! A tiny fixed benchmark that tracks the CPU's current speed. Another process or VM on the same cores can halve that
//! speed for seconds, without making the samples scatter.

use std::hint::black_box;
use std::time::Instant;

const SIDE: usize = 64;

/// The time of a fixed GEMM, averaged over the threads, which is stored as `cpu_pace_us`. It uses no library, so no
/// upgrade can change it.
pub fn canary_us() -> f64 {
    let times_us = rayon::broadcast(|_| {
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
    times_us.iter().sum::<f64>() / times_us.len() as f64
}
