//! Kernels that stay in the first-level cache. Each maps a seed to a result that depends on all its work.

use std::array;
use std::hint::black_box;
use std::io;

use crate::timing::Timer;

const ORDER: usize = 32;
const BASES: usize = 150;

pub fn measure(timer: Timer) -> io::Result<()> {
    for (name, kernel) in [("integer", integer as fn(u64) -> u64), ("float", float), ("alignment", alignment)]
    {
        let mut seed = 1;
        timer.measure(name, || {
            seed = black_box(kernel(seed));
            Ok(())
        })?;
    }
    Ok(())
}

/// Scatters a number's bits.
pub fn mix(number: u64) -> u64 {
    let product = (number ^ (number >> 31)).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    product ^ (product >> 29)
}

/// A number below `limit`, taken from the high bits, since a division would cost more than a cached read.
pub fn below(random: u64, limit: usize) -> usize {
    ((u128::from(random) * limit as u128) >> 64) as usize
}

/// A chain of 10,000 multiplications and shifts.
pub fn integer(seed: u64) -> u64 {
    (0..10_000).fold(seed, |number, _| mix(number))
}

/// The square of a matrix.
pub fn float(seed: u64) -> u64 {
    let scale = f64::from(mix(seed) as u32);
    let matrix: [[f64; ORDER]; ORDER] =
        black_box(array::from_fn(|row| array::from_fn(|column| scale + row as f64 - 0.3 * column as f64)));
    let mut square = [[0.0; ORDER]; ORDER];
    for (row, sums) in matrix.iter().zip(&mut square) {
        for (factor, other) in row.iter().zip(&matrix) {
            sums.iter_mut().zip(other).for_each(|(sum, value)| *sum += factor * value);
        }
    }
    square.as_flattened().iter().fold(seed, |result, value| result.rotate_left(1) ^ value.to_bits())
}

/// The best local alignment of two random reads, by dynamic programming.
pub fn alignment(mut seed: u64) -> u64 {
    let mut read = || -> [u64; BASES] {
        array::from_fn(|_| {
            seed = mix(seed);
            seed >> 62
        })
    };
    let (first, second) = (read(), read());
    let (mut scores, mut best) = ([0i32; BASES], 0);
    for base in first {
        let (mut diagonal, mut left) = (0, 0);
        for (above, other) in scores.iter_mut().zip(second) {
            let paired = diagonal + if base == other { 2 } else { -3 };
            left = paired.max(left.max(*above) - 4).max(0);
            (diagonal, *above) = (*above, left);
            best = best.max(left);
        }
    }
    seed ^ best as u64
}
