//! Bounds that a text must meet before it is parsed. The parser recurses on nested elements, compares every
//! attribute of a tag with every other, and expands entities without counting their bytes.

use std::collections::HashMap;

use crate::finding::quoted;
use crate::text_file::FILE_BYTES_MAX;

pub(super) const DEPTH_MAX: usize = 64;
const ATTRIBUTES_MAX: usize = 64;
const ENTITIES_MAX: usize = 256;
const ENTITY_DEPTH_MAX: usize = 4;

/// A bound that the text exceeds, and the byte offset at which it does.
pub(super) struct Excess {
    pub offset: usize,
    pub problem: String,
    pub fix: &'static str,
}

pub(super) fn too_deep(offset: usize) -> Excess {
    let problem = format!("elements are nested past the depth limit of {DEPTH_MAX}");
    Excess { offset, problem, fix: "close each element, or flatten the tree" }
}

/// The size of `text` with its entities expanded, if it is within every bound.
pub(super) fn expanded_size(text: &str) -> Result<usize, Excess> {
    let entities = scan(text)?;
    let mut sizes = HashMap::new();
    for (name, entity) in &entities {
        // An entity may hold markup.
        scan(entity.value).map_err(|excess| Excess { offset: entity.offset, ..excess })?;
        sizes.insert(*name, usize::MAX);
    }
    // Each round resolves one more level of references. An entity that stays unresolved is too deep, or in a
    // cycle.
    for _ in 0..ENTITY_DEPTH_MAX {
        sizes = entities.iter().map(|(name, entity)| (*name, size_with(entity.value, &sizes))).collect();
    }
    let size = size_with(text, &sizes);
    match entities.iter().max_by_key(|(name, entity)| (sizes[*name], entity.offset)) {
        Some((name, entity)) if size > FILE_BYTES_MAX => Err(Excess {
            offset: entity.offset,
            problem: format!(
                "entity {} expands past the limit of {} MiB or {ENTITY_DEPTH_MAX} levels",
                quoted(name),
                FILE_BYTES_MAX >> 20
            ),
            fix: "write the text out, or use ${variables}",
        }),
        _ => Ok(size),
    }
}

fn size_with(text: &str, sizes: &HashMap<&str, usize>) -> usize {
    let references = text.split('&').skip(1).filter_map(|rest| sizes.get(rest.split_once(';')?.0));
    references.fold(text.len(), |total, &size| total.saturating_add(size))
}

struct Entity<'a> {
    value: &'a str,
    offset: usize,
}

/// Checks depth and attributes, and collects the entity declarations. Malformed markup is the parser's to
/// report.
fn scan(text: &str) -> Result<HashMap<&str, Entity<'_>>, Excess> {
    let mut entities = HashMap::new();
    let mut offset = 0;
    let mut depth = 0_usize;
    while let Some(start) = text[offset..].find('<') {
        offset += start;
        let rest = &text[offset..];
        let opaque = [("<!--", "-->"), ("<![CDATA[", "]]>"), ("<?", "?>")];
        if let Some((open, close)) = opaque.into_iter().find(|(open, _)| rest.starts_with(open)) {
            offset += rest[open.len()..].find(close).map_or(rest.len(), |end| open.len() + end);
            continue;
        }
        let (tag, attributes) = tag_at(rest);
        if let Some(declaration) = tag.strip_prefix("<!ENTITY") {
            let (name, entity) = entity(declaration, offset, entities.len())?;
            entities.entry(name).or_insert(entity);
        } else if tag.starts_with("</") {
            depth = depth.saturating_sub(1);
        } else if !tag.starts_with("<!") && !tag.ends_with('/') {
            depth += 1;
        }
        if depth > DEPTH_MAX {
            return Err(too_deep(offset));
        }
        if attributes > ATTRIBUTES_MAX {
            let problem = format!("an element passes the limit of {ATTRIBUTES_MAX} attributes");
            return Err(Excess { offset, problem, fix: "remove the ones that are not needed" });
        }
        offset += tag.len();
    }
    Ok(entities)
}

/// The tag that `text` starts with, up to its `>` or the next `<`, and how many quoted values it has.
fn tag_at(text: &str) -> (&str, usize) {
    let mut quote = None;
    let mut values = 0;
    for (index, byte) in text.bytes().enumerate().skip(1) {
        match (quote, byte) {
            (None, b'>' | b'<') => return (&text[..index], values),
            (None, b'"' | b'\'') => {
                quote = Some(byte);
                values += 1;
            }
            (Some(open), _) if open == byte => quote = None,
            _ => {}
        }
    }
    (text, values)
}

fn entity(declaration: &str, offset: usize, declared: usize) -> Result<(&str, Entity<'_>), Excess> {
    let declaration = declaration.trim_start().trim_start_matches('%').trim();
    let (name, definition) = declaration.split_once(char::is_whitespace).unwrap_or((declaration, ""));
    let value = definition.trim_start();
    if !value.starts_with(['"', '\'']) {
        let problem = format!("entity {} is external, and external entities are not read", quoted(name));
        return Err(Excess { offset, problem, fix: "use <xi:include href=\"FILE\"/>" });
    }
    if declared >= ENTITIES_MAX {
        let problem = format!("entity {} passes the limit of {ENTITIES_MAX} entities", quoted(name));
        return Err(Excess { offset, problem, fix: "use ${variables}" });
    }
    Ok((name, Entity { value, offset }))
}
