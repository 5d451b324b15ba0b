// Seeded random damage, shared by the parsers' tests.

/// Calls `parse` on mutations of the seeds, which must not panic, and returns how many it accepted.
///
/// `fuzz/run` sets CUKILN_FUZZ_SEEDS to have the seeds written out for the parser of this `name`.
pub fn mutate(name: &str, seeds: &[Vec<u8>], rounds: usize, mut parse: impl FnMut(&[u8]) -> bool) -> usize {
    const NUMBERS: [u64; 6] = [0, 1, 0x7f, 0xffff, 0x7fff_ffff, u64::MAX];
    if let Some(folder) = std::env::var_os("CUKILN_FUZZ_SEEDS") {
        let corpus = std::path::Path::new(&folder).join(name).join("corpus");
        fs_err::create_dir_all(&corpus).unwrap();
        seeds.iter().enumerate().for_each(|(n, seed)| fs_err::write(corpus.join(format!("seed{n}")), seed).unwrap());
    }
    let (mut state, mut accepted) = (0x2545_f491_4f6c_dd1d_u64, 0);
    let mut below = |limit: usize| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) as usize % limit.max(1)
    };
    for _ in 0..rounds {
        let mut bytes = seeds[below(seeds.len())].clone();
        for _ in 0..=below(4) {
            let (at, other) = (below(bytes.len()), &seeds[below(seeds.len())]);
            let (end, from) = ((at + 1 + below(12)).min(bytes.len()), below(other.len()));
            match below(6) {
                0 => drop(bytes.drain(at..end)),
                1 => drop(bytes.splice(at..at, other[from..(from + 1 + below(24)).min(other.len())].iter().copied())),
                2 => bytes[at..end]
                    .iter_mut()
                    .zip(NUMBERS[below(NUMBERS.len())].to_le_bytes())
                    .for_each(|(byte, new)| *byte = new),
                3 if below(8) == 0 => bytes.truncate(at),
                4 => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte = other[from]),
                _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte ^= 1 << below(8)),
            }
        }
        accepted += usize::from(parse(&bytes));
    }
    accepted
}
