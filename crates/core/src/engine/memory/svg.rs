//! Renders a memory snapshot as SVG.

use std::collections::HashMap;
use std::fmt::Write;

use quick_xml::escape::escape;

use super::snapshot::{ByteSize, MemorySnapshot};

const WIDTH: f64 = 1000.0;
/// The width reserved for a segment's caption, left of its bar.
const CAPTION_WIDTH: f64 = 220.0;
const ROW_HEIGHT: usize = 20;

/// The largest owners have a colour each, from Okabe and Ito's palette for colour-blind readers.
const COLOURS: [&str; 7] =
    ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442"];
const OTHER_OWNERS_COLOUR: &str = "#777";
const FREE_COLOUR: &str = "#e4e4e4";

/// An SVG body, built row by row. Labels are written in their debug form, which has no control
/// characters.
#[derive(Default)]
struct SvgBuilder {
    body: String,
    row_count: usize,
}

impl SvgBuilder {
    fn add_row(&mut self, indent: f64, text: &str) {
        self.row_count += 1;
        let x = 8.0 + indent;
        let y = self.row_count * ROW_HEIGHT;
        _ = writeln!(self.body, r#"<text x="{x}" y="{y}">{}</text>"#, escape(text));
    }

    fn add_bar(&mut self, [x, width]: [f64; 2], colour: &str, tooltip: &str) {
        let y = self.row_count * ROW_HEIGHT - 12;
        let width = width.max(0.5);
        let tooltip = escape(tooltip);
        _ = writeln!(
            self.body,
            r#"<rect x="{x:.1}" y="{y}" width="{width:.1}" height="15" fill="{colour}"><title>{tooltip}</title></rect>"#
        );
    }
}

impl MemorySnapshot {
    /// A picture with one bar for each segment, all to one scale. In a browser, pointing at a buffer
    /// shows its size, label, stream and call site.
    pub fn to_svg(&self) -> String {
        let mut svg = SvgBuilder::default();
        let mut colours = HashMap::new();
        svg.add_row(0.0, &self.format_totals());
        for (owner, colour) in self.group_by_owner().iter().zip(COLOURS) {
            colours.insert(owner.first.owner(), colour);
            svg.add_row(20.0, &owner.to_string());
            svg.add_bar([8.0, 14.0], colour, "");
        }
        svg.row_count += 1;
        let largest = self.segments().iter().map(|segment| segment.bytes).max().unwrap_or(1);
        let scale = (WIDTH - CAPTION_WIDTH - 8.0) / largest as f64;
        for segment in self.segments() {
            svg.add_row(0.0, &format!("{}, {}", segment.pool, ByteSize(segment.bytes)));
            svg.add_bar([CAPTION_WIDTH, segment.bytes as f64 * scale], FREE_COLOUR, "free");
            for buffer in &segment.buffers {
                let mut tooltip = ByteSize(buffer.bytes).to_string();
                tooltip.extend(buffer.label.as_ref().map(|label| format!(" {label:?}")));
                tooltip.extend(buffer.stream.map(|stream| format!(" on stream {stream}")));
                _ = write!(tooltip, " from {}", buffer.site);
                let x = CAPTION_WIDTH + (buffer.address - segment.address) as f64 * scale;
                let colour = colours.get(&buffer.owner()).unwrap_or(&OTHER_OWNERS_COLOUR);
                svg.add_bar([x, buffer.bytes as f64 * scale], colour, &tooltip);
            }
        }
        let height = svg.row_count * ROW_HEIGHT + 12;
        let body = svg.body;
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="white"/>
{body}</svg>
"#
        )
    }
}
