//! NumPy's `.npy` files of f32.

use std::fs::{self, File};
use std::io::{BufWriter, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use npyz::{NpyFile, WriteOptions, WriterBuilder};

/// How every such file starts.
pub const MAGIC: &[u8] = b"\x93NUMPY";

/// Reads an array of this shape, as [`parse`] does.
pub fn read(path: &Path, shape: &[usize]) -> Result<Vec<f32>> {
    let read = || parse(&fs::read(path)?, shape);
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The values of an array of this shape in row-major order, whichever order and byte order it has.
pub fn parse(bytes: &[u8], shape: &[usize]) -> Result<Vec<f32>> {
    ensure!(bytes.starts_with(MAGIC), "the .npy magic bytes are missing");
    let file = NpyFile::new(bytes).context("its header is damaged")?;
    ensure!(
        file.shape().iter().copied().eq(shape.iter().map(|&extent| extent as u64)),
        "its shape is {:?}, not {shape:?}",
        file.shape()
    );
    let dtype = file.dtype().descr();
    let strides = file.strides().to_vec();
    let Ok(values) = file.data::<f32>() else {
        bail!("its type is {dtype}, not '<f4'; convert it with .astype('float32')");
    };
    let stored: Vec<f32> = values.collect::<Result<_, _>>().context("its data is truncated")?;
    let get_offset = |mut index: usize| {
        shape.iter().zip(&strides).rev().fold(0, |offset, (&extent, &stride)| {
            let coordinate = index % extent;
            index /= extent;
            offset + coordinate * stride as usize
        })
    };
    Ok((0..stored.len()).map(|index| stored[get_offset(index)]).collect())
}

/// Writes row-major values as an array of this shape. It replaces no other kind of file.
pub fn write(path: &Path, shape: &[usize], values: &[f32]) -> Result<()> {
    if path.is_file() {
        let mut prefix = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MAGIC.len() as u64).read_to_end(&mut prefix))
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(MAGIC.starts_with(&prefix), "{} exists and is not a .npy file", path.display());
    }
    let shape: Vec<u64> = shape.iter().map(|&extent| extent as u64).collect();
    let write = || {
        let options = WriteOptions::<f32>::new().default_dtype().shape(&shape);
        let mut writer = options.writer(BufWriter::new(File::create(path)?)).begin_nd()?;
        writer.extend(values.iter().copied())?;
        writer.finish()
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
