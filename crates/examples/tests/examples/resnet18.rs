use corral_examples::cli::largest_difference;
use corral_examples::resnet18::{CLASSES, Classifier, Format, rank};
use corral_examples::weights::Weights;
use corral_gpu::Device;

#[test]
fn layout_type_and_batch_do_not_change_the_logits() {
    let device = Device::open("mock").unwrap();
    let classify = |format, images: &[f32]| {
        let classifier = Classifier::new(&device.stream().unwrap(), format, &Weights::Seeded(3));
        classifier.unwrap().classify(images).unwrap()
    };
    let image = crate::published::make_reference_input();
    let baseline = classify(Format { batch: 1, f16: false, nhwc: false }, &image);
    let pair = [vec![0.0; image.len()], image].concat();
    let packed = classify(Format { batch: 2, f16: true, nhwc: true }, &pair);
    largest_difference(&packed[CLASSES..], &baseline, 0.02).unwrap();
    largest_difference(&packed[..CLASSES], &baseline, 0.02)
        .expect_err("the image makes no difference");
    device.synchronize().unwrap();
}

#[test]
fn ranks_classes_by_name_and_probability() {
    let mut logits = [-1000.0; CLASSES];
    logits[1] = 500.0;
    logits[999] = 500.0 + 3f32.ln();
    let predictions = rank(&logits);
    assert_eq!(
        (predictions.len(), predictions[0].label, predictions[1].label),
        (1000, "toilet tissue", "goldfish")
    );
    largest_difference(
        &[predictions[0].probability, predictions[1].probability],
        &[0.75, 0.25],
        1e-4,
    )
    .unwrap();
}
