//! The portable kernels that a model's layers get: their loads are wide, and nothing spills.
//!
//! The core chooses each variant for the mock's profile of a GPU, and logs its macros. Those are
//! then compiled for the GPU itself.

use std::fmt::Debug;
use std::path::Path;
use std::sync::mpsc::{self, Sender};

use corral_core::{
    Activation, Attention, BinaryOp, Device, Epilogue, Math, NdTensor, Norm, PoolingKind,
    Reduction, Result, Source, Stream, Window, bf16,
};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::core_compiler;

/// Sends the file and the macros of each variant.
struct Variants(Sender<[String; 2]>);

impl Subscriber for Variants {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.fields().field("macros").is_some()
    }

    fn event(&self, event: &Event<'_>) {
        let mut values = Vec::new();
        event.record(&mut |_: &tracing::field::Field, value: &dyn Debug| {
            values.push(format!("{value:?}").replace('"', ""));
        });
        _ = self.0.send([values[1].clone(), values[2].clone()]);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

fn layers(stream: &Stream) -> Result<()> {
    let ops = stream.ops().with_math(Math::default().with_portable(true));
    let new = |shape: &[usize]| NdTensor::new(stream.alloc::<bf16>(shape.iter().product())?, shape);
    let (x, y, row, other) = (&new(&[256, 256])?, &new(&[256, 256])?, &new(&[256])?, &new(&[256])?);
    let (norm, biased) =
        (&Norm::layer(&[1]).with_scale(row.clone()), Epilogue::default().with_bias(row.clone()));
    ops.activation(Activation::Gelu, x, y)?;
    ops.binary(BinaryOp::Add, x, row, y)?;
    ops.reduce(Reduction::Sum, x, row)?;
    ops.softmax(&[1], x, y)?;
    ops.normalize(norm, x, y)?;
    ops.normalize_backward(norm, x, x, y, Some(other), None)?;
    ops.matmul(x, &x.permuted(&[1, 0])?, &biased, y)?;

    let image = |n, side| new(&[n, side, side, 64])?.permuted(&[0, 3, 1, 2]);
    let (large, result, small) = (&image(4, 16)?, &image(4, 16)?, &image(4, 8)?);
    let window = &Window::default().with_stride(&[2, 2]).with_padding(&[1, 1], &[1, 1]);
    ops.normalize(&Norm::layer(&[0, 2, 3]), large, result)?;
    ops.pool_backward(PoolingKind::Max, &[3, 3], window, large, small, result)?;
    ops.convolution(window, large, &image(64, 3)?, &Epilogue::default(), small)?;

    let causal = &Attention::default().causal();
    for (tokens, width) in [(128, 128), (1, 128), (128, 256)] {
        let [q, y, dq] = [(); 3].map(|()| new(&[1, 4, tokens, width]));
        let (q, y, k) = (&q?, &y?, || new(&[1, 1, 64, width]));
        ops.attention(causal, q, &k()?, &k()?, y)?;
        if tokens == width {
            ops.attention_backward(causal, [q, &k()?, &k()?], y, [&dq?, &k()?, &k()?])?;
        }
    }
    Ok(())
}

/// A number in a code object's MessagePack metadata.
fn metadata(image: &[u8], key: &str) -> u64 {
    let at = image.windows(key.len()).position(|bytes| bytes == key.as_bytes()).unwrap();
    rmpv::decode::read_value(&mut &image[at + key.len()..]).unwrap().as_u64().unwrap()
}

#[test]
#[ignore = "needs ROCm's libraries"]
fn portable_kernels_load_16_bytes_at_a_time_and_do_not_spill() {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../crates/core/src/operations/tensor/kernels");
    _ = corral_core::backend::register(
        corral_mock::Mock::builder().with_checks(false).build().backend(),
    );
    // The mask and the bits of `global_load_dwordx4` and `global_load_b128`, from AMD's ISA manuals.
    for (architecture, mask, wide_load) in
        [("gfx942", 0xfdfc_c000, 0xdc5c_8000), ("gfx1100", 0xfdff_0000, 0xdc5e_0000)]
    {
        let (sender, variants) = mpsc::channel();
        let stream = Device::open(&format!("mock:{architecture}")).unwrap().stream().unwrap();
        tracing::subscriber::with_default(Variants(sender), || stream.capture(layers)).unwrap();
        let variants: Vec<_> = variants.try_iter().collect();
        assert!(variants.len() >= 20, "{variants:?}");
        for [file, macros] in variants {
            let source =
                Source::from_file(directory.join(file.trim_start_matches("corral/"))).unwrap();
            let pairs = Vec::from_iter(macros.split(' ').map(|pair| pair.split_once('=').unwrap()));
            let source =
                pairs.iter().fold(source, |source, (name, value)| source.with_define(*name, value));
            let image =
                core_compiler(architecture).compile(source.with_kernel(pairs[0].1)).unwrap();
            let mut words = image.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word));
            let what = format!("{architecture} {file} {macros}");
            println!("{} registers: {what}", metadata(&image, ".vgpr_count"));
            assert!(words.any(|word| word & mask == wide_load), "no wide load: {what}");
            assert_eq!(metadata(&image, ".private_segment_fixed_size"), 0, "it spills: {what}");
        }
    }
}
