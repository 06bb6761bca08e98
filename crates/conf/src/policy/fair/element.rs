//! Reads the text of an allocation file's elements, and reports the elements that mean nothing.

use mohair_model::{Origin, Sourced};

use crate::finding::{invalid, quoted};
use crate::policy::reader::PolicyReader;
use crate::spelling::suggest;
use crate::value::Value;
use crate::xml::Element;

pub(super) fn origin(element: &Element) -> Origin {
    Origin { key: element.name.as_str().into(), source: element.source.clone() }
}

impl PolicyReader {
    pub(super) fn text_of<T: Value>(&mut self, element: &Element) -> Option<Sourced<T>> {
        let text = element.text.trim();
        let origin = origin(element);
        let value = self.findings.keep(T::parse(text).map_err(|wanted| invalid(&origin, text, &wanted)))?;
        Some(Sourced { value, origin })
    }

    pub(super) fn running_apps(&mut self, element: &Element) -> Option<Sourced<u32>> {
        self.text_of(element).map(|limit| self.running_max(limit))
    }

    pub(super) fn warn_unknown<'a>(&mut self, element: &Element, known: impl IntoIterator<Item = &'a str>) {
        // MapReduce 1 said "Jobs" for "Apps", and its names are still copied from old samples.
        let meant = element.name.replace("Jobs", "Apps");
        let problem = format!("{} is not an element that has a meaning here", quoted(&element.name));
        self.warn(&origin(element), problem, suggest(&meant, known));
    }

    pub(super) fn warn_no_reservations(&mut self, element: &Element) {
        self.warn(&origin(element), "booking capacity ahead of time is not supported", "remove this element");
    }
}

/// Parses a boolean as Java does: anything but `true` is false.
pub(super) fn is_true(reader: &mut PolicyReader, text: &str, element: &Element) -> bool {
    text.trim().to_ascii_lowercase().parse().unwrap_or_else(|_| {
        reader.warn(&origin(element), format!("{} counts as false", quoted(text)), "write true or false");
        false
    })
}
