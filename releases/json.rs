//! Compares JSON with what a release printed. The tests of `corral` and `corral-bench` include it.

use std::mem::discriminant;

use serde_json::Value;

/// Panics unless `today` has every field of `release`, with a value of the same type.
pub fn assert_has_fields_of(release: &Value, today: &Value, path: &str) {
    match (release, today) {
        (Value::Object(fields), Value::Object(todays)) => {
            for (name, value) in fields {
                let path = format!("{path}.{name}");
                let today = todays.get(name).unwrap_or_else(|| panic!("{path} is gone"));
                assert_has_fields_of(value, today, &path);
            }
        }
        (Value::Array(items), Value::Array(todays)) => {
            assert!(items.len() <= todays.len(), "{path} has only {} items", todays.len());
            for (index, (item, today)) in items.iter().zip(todays).enumerate() {
                assert_has_fields_of(item, today, &format!("{path}[{index}]"));
            }
        }
        _ => assert!(
            discriminant(release) == discriminant(today),
            "{path} was {release}, and is now {today}"
        ),
    }
}
