//! Page tables and lengths that are invalid, or that send two tokens to one slot.

use corral_core::{Attention, NdTensor};

use crate::cases::prelude::*;

const MISSING: u32 = u32::MAX;

pub fn register(group: &mut Group<'_>) {
    add!(group.once: missing_pages_are_hidden);
    add!(group.add_eager_and_graph_cases: appends_skip_invalid_slots);
}

/// Twelve pages of four tokens. Each value is its token's position, and the last page holds NaNs.
fn missing_pages_are_hidden(cx: &Context) -> Outcome {
    let stream = &cx.stream;
    let value = |index: u32| if index < 48 * 4 { (index / 4) as f32 } else { f32::NAN };
    let cache =
        NdTensor::new(stream.upload(&Vec::from_iter((0..52 * 4).map(value)))?, &[13, 1, 4, 4])?;
    let query = NdTensor::new(stream.zeros::<f32>(4)?, &[1, 1, 1, 4])?;
    let output = stream.alloc::<f32>(4)?;
    // The length, the keys before the query in its window, the replaced pages, and their replacement.
    let cases = [
        (35u32, 7, 0..6, 12),
        (44, 7, 0..9, MISSING),
        (48, 47, 1..11, 13),
        (20, 47, 0..12, MISSING),
    ];
    for (length, before, replaced, replacement) in cases {
        let table = Vec::from_iter(
            (0..12).map(|page| if replaced.contains(&page) { replacement } else { page }),
        );
        let attention = Attention::default()
            .with_window(before as usize, 0)
            .with_page_table(NdTensor::new(stream.upload(&table)?, &[1, 12])?)
            .with_key_lengths(stream.upload(&[length])?);
        stream.ops().attention(
            &attention,
            &query,
            &cache,
            &cache,
            &NdTensor::new(&output, &[1, 1, 1, 4])?,
        )?;
        let window = (length - 1).saturating_sub(before)..length;
        let visible = Vec::from_iter(window.filter(|key| !replaced.contains(&(key / 4))));
        let expected = visible.iter().sum::<u32>() as f32 / visible.len().max(1) as f32;
        let actual = stream.download(&output)?;
        ensure!(
            actual.iter().all(|value| (value - expected).abs() < 1e-4),
            "got {actual:?}, expected {expected}, with the table {table:?}"
        );
    }
    Ok(())
}

/// Three tokens of each sequence go to pages of two, or to a plain cache.
fn appends_skip_invalid_slots(cx: &Context) -> Outcome {
    const CAPACITY: usize = 4;
    let stream = &cx.stream;
    // Large batches find shared slots with a different algorithm than small ones.
    for (batch, page_count) in [(2, Some(1)), (40, Some(90)), (400, Some(300)), (30, None)] {
        let random = pattern(3 * batch, batch as u32);
        let length = |word: &u32| [0, 2, 3, 4, 4, 5, 6, 7, MISSING][*word as usize % 9];
        let lengths = Vec::from_iter(random[..batch].iter().map(length));
        let page = |word: &u32| {
            if word.is_multiple_of(5) { MISSING } else { word / 5 % (page_count.unwrap_or(0) + 2) }
        };
        let table = Vec::from_iter(random[batch..].iter().map(page));
        let shape = page_count.map_or([batch, 1, CAPACITY, 1], |count| [count as usize, 1, 2, 1]);

        let mut expected = vec![-1.0f32; shape.iter().product()];
        let cache = stream.upload(&expected)?;
        for index in 0..3 * batch {
            let sequence = index / 3;
            let position = (lengths[sequence] as usize + index % 3)
                .checked_sub(3)
                .filter(|position| *position < CAPACITY);
            let slot = position.map(|position| match page_count {
                Some(_) => 2 * table[2 * sequence + position / 2] as usize + position % 2,
                None => sequence * CAPACITY + position,
            });
            if let Some(element) = slot.and_then(|slot| expected.get_mut(slot)) {
                *element = index as f32;
            }
        }
        let mut attention = Attention::default().with_key_lengths(stream.upload(&lengths)?);
        if page_count.is_some() {
            attention =
                attention.with_page_table(NdTensor::new(stream.upload(&table)?, &[batch, 2])?);
        }
        let tokens = stream.upload(&Vec::from_iter((0..3 * batch).map(|index| index as f32)))?;
        let tokens = NdTensor::new(tokens, &[batch, 1, 3, 1])?;
        cx.submit(|stream| {
            stream.ops().append_to_cache(&attention, &tokens, &NdTensor::new(&cache, &shape)?)
        })?;
        cx.assert_buffer_eq(&cache, &expected)?;
    }
    Ok(())
}
