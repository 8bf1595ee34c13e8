use crate::fixture::{AWKWARD, ECHO, Scratch};

fn create_bundle(script: &str) -> Scratch {
    let scratch = Scratch::with_suite(&[]);
    scratch.script("corral-bundle/corral-bench", script);
    scratch.pack();
    scratch
}

const BUNDLED: [&str; 3] = ["bench", "--bundle=bundle.tar.gz", "--backend=hip"];

#[test]
fn the_bundled_benchmark_gets_its_options_as_they_were_typed() {
    let filter = format!("--filter={AWKWARD}");
    let extra_args = ["--device=1", "--json", "--runner=env 'A=b c'", &filter];
    let outcome = create_bundle(&format!("printf %s \"$A\"\n{ECHO}"))
        .xtask(&[&BUNDLED[..], &extra_args].concat());
    assert!(outcome.success, "{outcome:#?}");
    assert_eq!(outcome.stdout, format!("b c[--device=rocm:1][{filter}][--json]\n"));
}

#[test]
fn a_failure_of_the_benchmark_is_the_tasks() {
    create_bundle("echo no GPU >&2; exit 1").xtask(&BUNDLED).assert_fails_with("no GPU");
}
