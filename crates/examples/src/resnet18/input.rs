//! From a user's file to the network's input.

use std::fs;
use std::io::Cursor;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::imageops::{self, FilterType};
use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, Limits, Rgb, Rgb32FImage};

use crate::npy;

/// One image: red, green and blue planes.
pub const INPUT_SHAPE: [usize; 4] = [1, 3, SIDE as usize, SIDE as usize];

// The model's published preprocessing: a bicubic resize, its central 95%, and ImageNet's statistics.
const SIDE: u32 = 224;
const RESIZED_SIDE: u32 = 235;
const MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const DEVIATION: [f32; 3] = [0.229, 0.224, 0.225];

/// Prepares a PNG or JPEG as the model expects, or takes a `.npy` of [`INPUT_SHAPE`] as it is.
///
/// The file's contents say which it is, whatever its name.
pub fn read_input(path: &Path) -> Result<Vec<f32>> {
    let read = || parse(&fs::read(path)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse(bytes: &[u8]) -> Result<Vec<f32>> {
    ensure!(!bytes.is_empty(), "the file is empty");
    if !bytes.starts_with(npy::MAGIC) {
        return decode(bytes).map(|image| preprocess(&image));
    }
    let values = npy::parse(bytes, &INPUT_SHAPE)?;
    if let Some(i) = values.iter().position(|value| !value.is_finite()) {
        bail!("element {i} is {}", values[i]);
    }
    Ok(values)
}

/// Decodes the image, and applies its EXIF orientation.
fn decode(bytes: &[u8]) -> Result<DynamicImage> {
    let format = match image::guess_format(bytes) {
        Ok(format @ (ImageFormat::Png | ImageFormat::Jpeg)) => format,
        Ok(other) => bail!("the file is {}; convert it to PNG or JPEG", other.to_mime_type()),
        Err(_) => bail!("the file is not a PNG, JPEG or .npy file"),
    };
    // The decoder would silently fill a truncated JPEG with grey.
    ensure!(
        format != ImageFormat::Jpeg || has_jpeg_end_marker(bytes),
        "the JPEG is damaged or truncated"
    );
    let damaged = "the image is damaged or truncated";
    let reader = ImageReader::with_format(Cursor::new(bytes), format);
    let mut decoder = reader.into_decoder().context(damaged)?;
    let (width, height) = decoder.dimensions();
    ensure!(
        Limits::default().reserve(decoder.total_bytes()).is_ok(),
        "{width}×{height} pixels are too many; scale it down"
    );
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder).context(damaged)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Whether an end marker follows the first scan. Earlier segments may hold a whole thumbnail.
fn has_jpeg_end_marker(mut bytes: &[u8]) -> bool {
    loop {
        let skipped = match bytes {
            [0xff, 0xda, scans @ ..] => return scans.windows(2).any(|pair| pair == [0xff, 0xd9]),
            [0xff, 0xc0..=0xcf | 0xdb..=0xfe, high, low, ..] => {
                2 + usize::from(u16::from_be_bytes([*high, *low]))
            }
            _ => 1,
        };
        let Some(rest) = bytes.get(skipped..) else { return false };
        bytes = rest;
    }
}

fn preprocess(image: &DynamicImage) -> Vec<f32> {
    // Cropping first keeps a long, thin image from becoming huge when it is resized.
    let width = image.width();
    let height = image.height();
    let side = width.min(height);
    let square = image.crop_imm((width - side) / 2, (height - side) / 2, side, side).into_rgba16();
    let on_white = Rgb32FImage::from_fn(side, side, |x, y| {
        let [red, green, blue, alpha] = square[(x, y)].0.map(|level| f32::from(level) / 65535.0);
        Rgb([red, green, blue].map(|level| level * alpha + (1.0 - alpha)))
    });
    let resized = &imageops::resize(&on_white, RESIZED_SIDE, RESIZED_SIDE, FilterType::CatmullRom);
    let margin = (RESIZED_SIDE - SIDE).div_ceil(2);
    let plane = |channel: usize| {
        (0..SIDE * SIDE).map(move |i| {
            let level = resized[(margin + i % SIDE, margin + i / SIDE)][channel];
            (level - MEAN[channel]) / DEVIATION[channel]
        })
    };
    (0..3).flat_map(plane).collect()
}
