//! The device library and the SDKs' headers. Each kernel of the files in `kernels/` asserts its own
//! results, as one block of 128 threads with zeroed scratch memory.

use corral_core::Grid;

use crate::support::{SCHEDULES, call, load, load_unchecked};

#[track_caller]
fn passes(source: &str) {
    for module in [load(64, source), load_unchecked(32, source)] {
        let names = module.kernel_names();
        assert_eq!(names.len(), source.matches("\nTEST(").count());
        for name in names {
            for schedule in &SCHEDULES[..2] {
                let mut scratch = [0u128; 64];
                let test = call(&module, &name, Grid::linear(1, 128)).schedule(*schedule);
                test.write(&mut scratch).run().unwrap_or_else(|fault| panic!("{fault}"));
            }
        }
    }
}

macro_rules! files {
    ($($name:ident: $file:literal,)+) => {$(
        #[test]
        fn $name() {
            passes(concat!(
                include_str!("kernels/test.h"),
                "#line 1 \"", $file, "\"\n",
                include_str!(concat!("kernels/", $file))
            ));
        }
    )+};
}

files! {
    what_needs_no_header: "builtin.cu",
    cudas_headers: "cuda.cu",
    hips_headers: "hip.hip",
}
