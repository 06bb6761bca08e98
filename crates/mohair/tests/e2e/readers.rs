//! The fuzz targets, on sound inputs damaged from a seed.

#[path = "../../../../fuzz/readers/mod.rs"]
mod targets;

use std::panic::catch_unwind;

use fastrand::Rng;

const SEEDS: u64 = 500;
/// What is most likely to lie at the edge of a length, an amount or a syntax.
const EDGES: [&[u8]; 16] = [
    b"\0",
    b"\x7f",
    b"\x80",
    b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01",
    b"-1",
    b"0",
    b"2147483648",
    b"9223372036854775807",
    b"1e308",
    b"NaN",
    b"${",
    b"\"",
    b",",
    b".",
    b"\n",
    "🧶".as_bytes(),
];

fn damaged(samples: &[Vec<u8>], seed: u64) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed);
    let mut bytes = rng.choice(samples).unwrap().clone();
    for _ in 0..rng.usize(1..4) {
        let start = rng.usize(..=bytes.len());
        let span = start..bytes.len().min(start + rng.usize(..6));
        let other = rng.choice(samples).unwrap();
        let replacement = match rng.u8(..8) {
            0 => Vec::new(),
            1 => other[rng.usize(..other.len())..].iter().copied().take(rng.usize(..80)).collect(),
            2..5 => rng.choice(EDGES).unwrap().to_vec(),
            _ => span.clone().map(|_| rng.u8(..)).collect(),
        };
        bytes.splice(span, replacement);
    }
    if rng.u8(..10) == 0 {
        bytes.truncate(rng.usize(..=bytes.len()));
    }
    bytes
}

#[test]
fn damaged_input_is_accepted_or_refused_and_never_a_panic() {
    for targets::Reader { name, read, samples } in targets::ALL {
        let samples = samples();
        let sound = samples.iter().filter(|sample| read(sample)).count();
        assert!(2 * sound > samples.len(), "{name} accepts only {sound} of its {} samples", samples.len());
        let is_accepted = |&seed: &u64| {
            let input = damaged(&samples, seed);
            let verdict = catch_unwind(|| read(&input));
            verdict.unwrap_or_else(|_| panic!("{name} fails on seed {seed}: {}", input.escape_ascii()))
        };
        let accepted = (0..SEEDS).filter(is_accepted).count() as u64;
        assert!(accepted > 0 && accepted < SEEDS, "{name} accepts {accepted} of {SEEDS}, which tests little");
    }
}
