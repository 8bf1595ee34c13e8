//! JUnit XML, for CI systems.

use std::io;

use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::{CaseReport, Report, Verdict, count_outcomes};

pub fn render(report: &Report) -> io::Result<Vec<u8>> {
    let mut xml = Writer::new_with_indent(Vec::new(), ' ', 2);
    xml.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let [passed, failed, skipped] = count_outcomes(report.cases.iter());
    let totals = [("tests", passed + failed + skipped), ("failures", failed), ("skipped", skipped)];
    let totals = totals.map(|(name, count)| (name, count.to_string()));
    xml.create_element("testsuites").write_inner_content(|xml| {
        let suite = xml.create_element("testsuite").with_attribute(("name", "corral-conformance"));
        let suite = suite.with_attributes(totals.iter().map(|(name, count)| (*name, &**count)));
        let written = suite.write_inner_content(|xml| {
            xml.create_element("properties").write_inner_content(|xml| {
                report.list_properties().iter().try_for_each(|(name, value)| {
                    let attributes =
                        [("name", *name), ("value", &replace_invalid_characters(value))];
                    xml.create_element("property")
                        .with_attributes(attributes)
                        .write_empty()
                        .map(drop)
                })
            })?;
            report.cases.iter().try_for_each(|case| write_case(xml, case))
        });
        written.map(drop)
    })?;
    Ok([xml.into_inner(), b"\n".into()].concat())
}

fn write_case(xml: &mut Writer<Vec<u8>>, case: &CaseReport) -> io::Result<()> {
    let time = format!("{:.3}", case.seconds);
    let attributes = [("classname", case.group()), ("name", &case.name), ("time", &time)];
    let element = xml.create_element("testcase").with_attributes(attributes);
    let (tag, prefix) = match case.outcome {
        Verdict::Passed => return element.write_empty().map(drop),
        Verdict::Failed => ("failure", ""),
        Verdict::Skipped => ("skipped", ""),
        Verdict::ExpectedFailure => ("skipped", "expected failure: "),
    };
    let message = format!("{prefix}{}", replace_invalid_characters(case.get_first_line()));
    let written = element.write_inner_content(|xml| {
        let element = xml.create_element(tag).with_attribute(("message", &*message));
        element
            .write_text_content(BytesText::new(&replace_invalid_characters(case.reason())))
            .map(drop)
    });
    written.map(drop)
}

/// XML has no way to write these characters, not even escaped.
fn replace_invalid_characters(text: &str) -> String {
    let is_invalid = |c| matches!(c, '\0'..='\x08' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    text.replace(is_invalid, "\u{fffd}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::tests::report;

    #[test]
    fn special_characters_are_escaped() {
        let xml = String::from_utf8(render(&report()).unwrap()).unwrap();
        assert!(xml.contains(r#"tests="4" failures="1" skipped="2""#), "{xml}");
        assert!(
            xml.contains("a|b &lt;c&gt; &amp; &quot;d&quot; \u{fffd}[0m\n```\n]]&gt;</failure>")
        );
        assert!(!xml.contains("<c>") && !xml.contains('\u{1b}'), "{xml}");
    }
}
