//! The code of the guide, and a check that the guide shows this code and its real output.

use corral_gpu::mock::{Call, FindingKind, Mock, Profile, Ptr};
use corral_gpu::{Device, ErrorKind, Grid, Memory, Result};

const GUIDE: &str = include_str!("../../../../docs/testing-without-a-gpu.md");

const SCALE: &str = r#"
extern "C" __global__ void scale(float* x, float by, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) x[i] *= by;
}"#;

fn scales_a_vector(device: &Device) -> Result<()> {
    let (stream, scale) = (device.stream()?, device.compile(SCALE)?.kernel("scale")?);
    let x = stream.upload(&[1.0f32; 64])?.with_label("x");
    let _bias = stream.zeros::<f32>(64)?.with_label("bias");
    // SAFETY: meant to touch only the 64 elements of x.
    unsafe { stream.launch(&scale, Grid::covering(64), (x.write(), 2.0f32, 64u32)) }?;
    assert_eq!(stream.download(&x)?, [2.0; 64]);
    Ok(())
}

fn forgets_the_last_element(device: &Device) -> Result<()> {
    let stream = device.stream()?;
    let sums = stream.alloc::<f32>(100)?.with_label("sums");
    stream.fill(&sums.view(..99)?, 0.0)?;
    stream.download(&sums).map(drop)
}

fn races_through_a_raw_pointer(device: &Device) -> Result<()> {
    let (ours, theirs) = (device.stream()?, device.stream()?);
    let x = ours.alloc::<u32>(256)?.with_label("x");
    // SAFETY: wrong. Corral can't order this alias against x, and nothing else does.
    let alias = unsafe { device.import_memory::<u32>(x.address(), 16, Memory::Device, ()) }?;
    ours.fill(&x, 1)?;
    theirs.fill(&alias, 2)?;
    theirs.synchronize()
}

const COUNT: &str = r#"
extern "C" __global__ void count(int* total) {
    *total += 1;
}"#;

fn counts_blocks(device: &Device) -> Result<()> {
    let (stream, count) = (device.stream()?, device.compile(COUNT)?.kernel("count")?);
    let total = stream.zeros::<i32>(1)?.with_label("total");
    // SAFETY: wrong. Both blocks update the one element.
    unsafe { stream.launch(&count, Grid::linear(2, 1), (total.write(),)) }?;
    stream.synchronize()
}

const VOTE: &str = r#"
extern "C" __global__ void vote(int* total) {
    unsigned votes = __ballot(1);
    if (threadIdx.x % warpSize == 0) atomicAdd(total, __popc(votes));
}"#;

fn votes_on_both_widths() -> Result<()> {
    Mock::builder().compare_waves(1e-5, |device| {
        let (stream, vote) = (device.stream()?, device.compile(VOTE)?.kernel("vote")?);
        let total = stream.zeros::<i32>(1)?.with_label("total");
        // SAFETY: the kernel adds to the one element.
        unsafe { stream.launch(&vote, Grid::linear(1, 64), (total.write(),)) }
    })
}

#[test]
fn accepts_a_known_race() -> Result<()> {
    let mock = Mock::builder().with_strict(true).with_accepted("count", FindingKind::Race).build();
    counts_blocks(&mock.open("")?)
}

const REVERSE: &str = r#"
extern "C" __global__ void reverse(int* x) {
    __shared__ int staged[64];
    staged[threadIdx.x] = x[threadIdx.x];
    x[threadIdx.x] = staged[63 - threadIdx.x];
}"#;

fn reverses_under_many_seeds(source: &str) -> Result<()> {
    Mock::builder().explore(0..10, |device| {
        let (stream, reverse) = (device.stream()?, device.compile(source)?.kernel("reverse")?);
        let x = stream.upload(&Vec::from_iter(0..64))?;
        // SAFETY: 64 threads touch 64 elements.
        unsafe { stream.launch(&reverse, Grid::linear(1, 64), (x.write(),)) }?;
        assert!(stream.download(&x)?.into_iter().eq((0..64).rev()));
        Ok(())
    })
}

fn checked() -> Mock {
    crate::support::builder().build()
}

/// Without indentation, and without the line and column of call sites.
fn plain(text: &str) -> String {
    let sites =
        text.split("guide.rs:").map(|part| part.trim_start_matches(|c| matches!(c, '0'..=':')));
    let text = sites.collect::<Vec<_>>().join("guide.rs");
    text.lines().map(str::trim).collect::<Vec<_>>().join("\n")
}

fn blocks(language: &str) -> Vec<String> {
    let fenced = GUIDE.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| block.strip_prefix(language))
        .map(|block| plain(block.trim()))
        .collect()
}

#[test]
fn the_guides_code_is_in_this_file() {
    let (source, blocks) = (plain(include_str!("guide.rs")), blocks("rust"));
    assert!(!blocks.is_empty());
    for part in blocks.iter().flat_map(|block| block.split("\n\n")) {
        assert!(source.contains(part), "the guide has code that no test runs:\n{part}");
    }
}

#[test]
fn the_guides_output_is_real() -> Result<()> {
    let programs = [scales_a_vector, forgets_the_last_element, races_through_a_raw_pointer];
    let mut outcomes = Vec::new();
    for program in programs {
        outcomes.push(program(&checked().open("")?));
    }
    // Under a seed, the same block is second in each run.
    outcomes.push(counts_blocks(
        &crate::support::builder()
            .with_schedule(corral_gpu::mock::Schedule::Seeded(1))
            .build()
            .open("")?,
    ));
    outcomes.push(votes_on_both_widths());
    outcomes.push(reverses_under_many_seeds(REVERSE));
    reverses_under_many_seeds(&REVERSE.replace("];\n    x[", "];\n    __syncthreads();\n    x["))?;
    let errors: Vec<_> =
        outcomes.into_iter().map(|outcome| format!("{:?}", outcome.unwrap_err())).collect();
    let real: Vec<_> = errors.iter().map(|error| plain(error)).collect();
    assert!(blocks("text") == real, "the real output is:\n\n{}", errors.join("\n\n"));
    Ok(())
}

#[test]
fn streams_agree_in_any_order() -> Result<()> {
    Mock::builder().explore(0..100, |device| {
        let (producer, consumer) = (device.stream()?, device.stream()?);
        let (x, y) = (producer.upload(&[1, 2, 3])?, consumer.alloc(3)?);
        consumer.copy(&x, &y)?;
        producer.fill(&x, 0)?;
        assert_eq!(producer.download(&y)?, [1, 2, 3]);
        Ok(())
    })
}

#[test]
fn a_private_system_with_a_rust_kernel() -> Result<()> {
    let mock = Mock::builder().with_devices([Profile::Gfx1100; 4]).with_memory(64 << 20).build();
    let device = mock.open("3")?;
    let stream = device.stream()?;

    let iota = mock.kernel(&device, "iota", |thread, (x,): (Ptr<u32>,)| {
        thread.store(x, thread.index(), thread.index() as u32);
    })?;
    let x = stream.alloc::<u32>(4)?;
    // SAFETY: four threads write four elements.
    unsafe { stream.launch(&iota, Grid::linear(1, 4), (x.write(),)) }?;
    assert_eq!(stream.download(&x)?, [0, 1, 2, 3]);

    let hold = mock.hold(&stream)?;
    stream.fill(&x, 7)?;
    assert!(!stream.is_complete()?);
    hold.release();
    assert_eq!(stream.download(&x)?, [7; 4]);

    mock.fail(Call::Copy, 1);
    assert_eq!(stream.upload_into(&[8; 4], &x).unwrap_err().kind(), ErrorKind::Driver);

    let (outcome, log) = mock.log(|| stream.fill(&x, 9));
    outcome?;
    assert_eq!((log[0].call, log[0].bytes), (Call::Fill, 16));

    drop((x, iota, stream));
    device.close()?;
    mock.finish()?;
    Ok(())
}
