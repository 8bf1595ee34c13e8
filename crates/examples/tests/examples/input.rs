//! Pictures and arrays as people's programs save them.

use std::io::Cursor;

use anyhow::Result;
use corral_examples::cli::largest_difference;
use corral_examples::npy;
use corral_examples::resnet18::read_input;
use image::codecs::jpeg::JpegEncoder;
use image::{
    DynamicImage, GrayImage, ImageEncoder, ImageFormat, Luma, Rgb, RgbImage, Rgba, RgbaImage,
};

use crate::command::assert_error;

fn read(bytes: &[u8]) -> Result<Vec<f32>> {
    let file = tempfile::Builder::new().suffix(".misleading").tempfile()?;
    std::fs::write(&file, bytes)?;
    read_input(file.path())
}

fn encode_image(image: impl Into<DynamicImage>, format: ImageFormat) -> Vec<u8> {
    let mut bytes = Vec::new();
    image.into().write_to(Cursor::new(&mut bytes), format).unwrap();
    bytes
}

fn round_trip_png(image: impl Into<DynamicImage>) -> Vec<f32> {
    read(&encode_image(image, ImageFormat::Png)).unwrap()
}

fn make_gradient_image() -> DynamicImage {
    GrayImage::from_fn(32, 24, |x, y| Luma([(6 * x + 2 * y) as u8])).into()
}

fn encode_npy(descr: &str, fortran: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': '{descr}', 'fortran_order': {fortran}, 'shape': {shape}, }}");
    [npy::MAGIC, &[1, 0, 118, 0], format!("{header:117}\n").as_bytes(), data].concat()
}

#[test]
fn takes_the_centre_and_normalizes_each_channel() {
    let strip =
        RgbImage::from_fn(9001, 1, |x, _| Rgb(if x == 4500 { [255, 0, 51] } else { [9; 3] }));
    let expected = [2.2489, -2.0357, -0.9156].map(|level| vec![level; 224 * 224]).concat();
    largest_difference(&round_trip_png(strip), &expected, 1e-3).unwrap();
}

#[test]
fn depth_and_colour_type_make_no_difference_and_transparency_is_white() {
    let grey = round_trip_png(make_gradient_image());
    assert!(grey[0] < grey[223 * 224] && grey[223 * 224] < grey[223], "the ramp is steeper across");
    for other in [
        round_trip_png(make_gradient_image().to_rgb8()),
        round_trip_png(make_gradient_image().to_luma_alpha16()),
    ] {
        largest_difference(&other, &grey, 1e-5).unwrap();
    }
    let clear = round_trip_png(RgbaImage::from_pixel(1, 1, Rgba([90, 0, 0, 0])));
    largest_difference(&clear, &round_trip_png(GrayImage::from_pixel(2, 2, Luma([255]))), 1e-5)
        .unwrap();
}

#[test]
fn exif_orientation_is_applied() {
    // A TIFF header with one entry: orientation 6, "turn right to view".
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    let mut photo = Vec::new();
    let mut encoder = JpegEncoder::new_with_quality(&mut photo, 100);
    encoder.set_exif_metadata(exif.to_vec()).unwrap();
    make_gradient_image().rotate270().write_with_encoder(encoder).unwrap();
    photo.extend(b"a phone's video clip \xff\xda");
    largest_difference(&read(&photo).unwrap(), &round_trip_png(make_gradient_image()), 0.05)
        .unwrap();
}

#[test]
fn rejects_truncated_files_and_other_formats() {
    for format in [ImageFormat::Png, ImageFormat::Jpeg] {
        let encoded = encode_image(make_gradient_image(), format);
        for length in 8..encoded.len() - 24 {
            assert_error(read(&encoded[..length]), "damaged or truncated");
        }
    }
    assert_error(read(b""), "the file is empty");
    assert_error(read(b"GIF89a"), "the file is image/gif");
    assert_error(read(b"<html>"), "not a PNG, JPEG or .npy");
}

#[test]
fn reads_arrays_in_either_order_and_byte_order() {
    let by_columns = [0.0f32, 3.0, 1.0, 4.0, 2.0, 5.0].map(f32::to_be_bytes).concat();
    let values =
        npy::parse(&encode_npy(">f4", "True", "(1, 2, 3)", &by_columns), &[1, 2, 3]).unwrap();
    assert_eq!(values, [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
}

#[test]
fn refuses_other_arrays() {
    let shape = "(1, 3, 224, 224)";
    let ones = vec![0xff; 4 * 3 * 224 * 224];
    let read = |descr, shape, data| read(&encode_npy(descr, "False", shape, data));
    assert_error(read("<f4", "(1, 224, 224, 3)", &ones), "[1, 224, 224, 3], not [1, 3, 224, 224]");
    assert_error(read("<f8", shape, &ones), "its type is '<f8'");
    assert_error(read("<f4", shape, &ones[1..]), "truncated");
    assert_error(read("<f4", shape, &ones), "element 0 is NaN");
    assert_error(read("<f4", "(1, 3", &ones), "its header is damaged");
}
