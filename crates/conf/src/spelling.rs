//! The real name nearest to a misspelt one.

use strsim::{generic_levenshtein, osa_distance};

use crate::keys::around_placeholder;

const SEPARATORS: [char; 3] = ['.', '-', '_'];
/// The longest name that is compared, since the time grows with the square of the length.
const NAME_BYTES_MAX: usize = 300;

/// The nearest of `names`, if it is near enough to be what was meant.
pub(crate) fn nearest<S: AsRef<str>>(wrong: &str, names: impl IntoIterator<Item = S>) -> Option<S> {
    within_edits(wrong, names, (wrong.len() / 4).clamp(1, 3))
}

/// The fix for a name that is not one of `names`.
pub(crate) fn suggest<S: AsRef<str>>(wrong: &str, names: impl IntoIterator<Item = S>) -> String {
    did_you_mean(nearest(wrong, names))
}

pub(crate) fn did_you_mean(name: Option<impl AsRef<str>>) -> String {
    name.map_or("correct or remove it".into(), |name| format!("did you mean {}?", name.as_ref()))
}

/// The nearest of `names` within an edit distance of `edits_max`. Case and separators are ignored.
pub(crate) fn within_edits<S: AsRef<str>>(
    wrong: &str,
    names: impl IntoIterator<Item = S>,
    edits_max: usize,
) -> Option<S> {
    if wrong.len() > NAME_BYTES_MAX {
        return None;
    }
    let letters = |name: &str| name.to_lowercase().replace(SEPARATORS, "");
    let wrong_letters = letters(wrong);
    let near = names.into_iter().filter_map(|name| {
        let letters = Some(letters(name.as_ref()))
            .filter(|letters| letters.len().abs_diff(wrong_letters.len()) <= edits_max)?;
        Some((osa_distance(&wrong_letters, &letters), name)).filter(|(edits, _)| *edits <= edits_max)
    });
    near.min_by_key(|(edits, name)| (*edits, osa_distance(wrong, name.as_ref()))).map(|(_, name)| name)
}

/// The nearest of `names` that differs by one word: left out, added or replaced.
pub(crate) fn within_one_word<S: AsRef<str>>(wrong: &str, names: impl IntoIterator<Item = S>) -> Option<S> {
    let words: Vec<_> = wrong.split(SEPARATORS).collect();
    // With fewer words, almost anything is one word away.
    if words.len() < 4 || wrong.len() > NAME_BYTES_MAX {
        return None;
    }
    let is_near =
        |name: &S| generic_levenshtein(&words, &name.as_ref().split(SEPARATORS).collect::<Vec<_>>()) == 1;
    names.into_iter().filter(is_near).min_by_key(|name| osa_distance(wrong, name.as_ref()))
}

/// Fills the placeholder of `pattern` with the parts that `wrong` has in that position.
pub(crate) fn fill_like(pattern: &str, wrong: &str) -> Option<String> {
    let Some((before, after)) = around_placeholder(pattern) else { return Some(pattern.to_owned()) };
    let parts: Vec<_> = wrong.split('.').collect();
    let middle =
        parts.get(before.matches('.').count()..parts.len().checked_sub(after.matches('.').count())?)?;
    (!middle.is_empty()).then(|| format!("{before}{}{after}", middle.join(".")))
}
