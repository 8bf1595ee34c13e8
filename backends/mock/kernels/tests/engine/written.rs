//! `Written`, against a list of booleans.

use corral_core::backend::Region;
use corral_mock_kernels::Written;

#[test]
fn gaps_are_exact_after_any_marks_and_clears() {
    const START: usize = 1000;
    const LEN: usize = 100_001;
    let mut random = fastrand::Rng::with_seed(1);
    let region = |start: usize, len| Region::new((START + start) as u64, len);
    let (written, mut model) = (Written::new(region(0, LEN)).unwrap(), vec![false; LEN]);
    for _ in 0..600 {
        let (start, scale) = (random.usize(..LEN) >> random.u8(..3), random.u8(..18));
        let len = random.usize(..=1 << scale).min(LEN - start);
        let part = &mut model[start..start + len];
        match random.u8(..4) {
            0 => {
                written.clear(region(start, len));
                part.fill(false);
            }
            1 | 2 => {
                written.mark(region(start, len));
                part.fill(true);
            }
            _ => {}
        }
        let from = random.usize(..=start);
        let gap = (from..LEN).find(|&at| !model[at]).map(|first| {
            region(first, model[first..].iter().take_while(|&&is_written| !is_written).count())
        });
        assert_eq!(written.first_gap(region(from, LEN - from)), gap);
    }
}
