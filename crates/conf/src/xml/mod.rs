//! An XML file as a tree of elements, with its XIncludes in place and a file and line on every element.

mod limits;

use std::path::{Path, PathBuf};

use mohair_model::Source;
use roxmltree::{Document, Node, ParsingOptions};

use crate::finding::{Finding, quoted};
use crate::text_file::{FILE_BYTES_MAX, TextFile};

const INCLUDE_DEPTH_MAX: usize = 16;
const INCLUDES_MAX: usize = 1000;

#[derive(Debug)]
pub(crate) struct Element {
    /// The name without its namespace prefix.
    pub name: String,
    pub attributes: Vec<(String, String)>,
    /// The text directly inside, joined across comments and not trimmed.
    pub text: String,
    pub children: Vec<Element>,
    pub source: Source,
}

impl Element {
    pub fn attribute(&self, name: &str) -> Option<&str> {
        self.attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }
}

/// The root element of the file, or `None` if there is no such file.
pub(crate) fn read(path: &Path) -> Result<Option<Element>, Finding> {
    TextFile::read(path)?.map(|file| parse(&file)).transpose()
}

pub(crate) fn parse(file: &TextFile) -> Result<Element, Finding> {
    Parser::default().root(file, 0)
}

/// Parses one file and its includes, and counts them against the limits.
#[derive(Default)]
struct Parser {
    open_files: Vec<PathBuf>,
    includes: usize,
    bytes: usize,
}

/// Maps byte offsets in a file to line numbers.
struct Lines<'a> {
    file: &'a TextFile,
    ends: Vec<usize>,
}

impl<'a> Lines<'a> {
    fn of(file: &'a TextFile) -> Self {
        Self { file, ends: file.text.match_indices('\n').map(|(offset, _)| offset).collect() }
    }

    fn source(&self, offset: usize) -> Source {
        self.file.source(self.ends.partition_point(|&end| end < offset) as u32 + 1)
    }
}

/// Refuses a text that would cost the XML parser too much stack, time or memory.
pub fn bound_xml(text: &str) -> Result<(), String> {
    limits::expanded_size(text).map(drop).map_err(|excess| excess.problem)
}

impl Parser {
    fn root(&mut self, file: &TextFile, depth: usize) -> Result<Element, Finding> {
        let lines = Lines::of(file);
        self.bytes += limits::expanded_size(&file.text)
            .map_err(|excess| Finding::at(lines.source(excess.offset), excess.problem, excess.fix))?;
        if self.bytes > FILE_BYTES_MAX {
            let problem = format!("the included files pass the limit of {} MiB", FILE_BYTES_MAX >> 20);
            return Err(Finding::at(file.source(0), problem, "include less"));
        }
        let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
        let document =
            Document::parse_with_options(&file.text, options).map_err(|error| malformed(&lines, &error))?;
        self.open_files.push(identity(Path::new(&*file.path)));
        let root = self.element(document.root_element(), &lines, depth);
        self.open_files.pop();
        root
    }

    fn element(&mut self, node: Node, lines: &Lines, depth: usize) -> Result<Element, Finding> {
        let source = lines.source(node.range().start);
        if depth >= limits::DEPTH_MAX {
            let excess = limits::too_deep(0);
            return Err(Finding::at(source, excess.problem, excess.fix));
        }
        Ok(Element {
            name: node.tag_name().name().to_owned(),
            attributes: node.attributes().map(|pair| (pair.name().into(), pair.value().into())).collect(),
            text: node.children().filter(Node::is_text).filter_map(|text| text.text()).collect(),
            children: self.children(node, lines, depth + 1)?,
            source,
        })
    }

    fn children(&mut self, parent: Node, lines: &Lines, depth: usize) -> Result<Vec<Element>, Finding> {
        let mut children = Vec::new();
        for child in parent.children().filter(Node::is_element) {
            // Hadoop's Configuration goes by the local name, whatever the namespace.
            if child.tag_name().name() == "include" {
                children.extend(self.include(child, lines, depth)?);
            } else {
                children.push(self.element(child, lines, depth)?);
            }
        }
        Ok(children)
    }

    fn include(&mut self, node: Node, lines: &Lines, depth: usize) -> Result<Vec<Element>, Finding> {
        let refuse = |problem: String, fix| Finding::at(lines.source(node.range().start), problem, fix);
        let Some(href) = node.attribute("href").map(str::trim) else {
            return Err(refuse("<include> names no file".into(), "add href=\"FILE\""));
        };
        let local = href.strip_prefix("file://").or(href.strip_prefix("file:")).unwrap_or(href);
        if local.contains("://") {
            let problem = format!("the include {} is not a local file", quoted(href));
            return Err(refuse(problem, "copy it into the configuration directory"));
        }
        let path = self.locate(local, lines.file);
        if self.open_files.contains(&identity(&path)) {
            let problem = format!("include cycle: {} ends up including itself", path.display());
            return Err(refuse(problem, "remove this include"));
        }
        self.includes += 1;
        if self.open_files.len() > INCLUDE_DEPTH_MAX || self.includes > INCLUDES_MAX {
            let problem = format!(
                "including {} passes the limit of {INCLUDE_DEPTH_MAX} levels or {INCLUDES_MAX} includes",
                quoted(href)
            );
            return Err(refuse(problem, "join some of the files"));
        }
        let fallback = node.children().find(|child| child.tag_name().name() == "fallback");
        match (TextFile::read(&path)?, fallback) {
            (Some(file), _) => Ok(vec![self.root(&file, depth)?]),
            (None, Some(fallback)) => self.children(fallback, lines, depth),
            (None, None) => Err(refuse(
                format!("the included file {} does not exist", path.display()),
                "create it, or put <xi:fallback/> inside the include",
            )),
        }
    }

    /// Finds an included file beside the including one, or else beside the outermost one, where Hadoop's
    /// class path finds it.
    fn locate(&self, href: &str, includer: &TextFile) -> PathBuf {
        let beside = |file: &Path| file.parent().unwrap_or(file).join(href);
        let near = beside(Path::new(&*includer.path));
        let far = self.open_files.first().map(|outermost| beside(outermost));
        far.filter(|far| !near.exists() && far.exists()).unwrap_or(near)
    }
}

fn identity(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn malformed(lines: &Lines, error: &roxmltree::Error) -> Finding {
    use roxmltree::Error::*;
    let fix = match error {
        NoRootNode => "write the root element, such as <configuration/>, or remove the file",
        UnclosedRootNode | UnexpectedEndOfStream => "close every element; the file may have been cut short",
        MalformedEntityReference(_) | UnknownEntityReference(..) => "write & as &amp;",
        UnexpectedDeclaration(_) => "put <?xml ...?> at the very start of the file",
        UnknownNamespace(..) => "declare the prefix, as in xmlns:xi=\"http://www.w3.org/2001/XInclude\"",
        InvalidComment(_) => "take -- out of the comment",
        _ => "correct the markup at or before this line",
    };
    let source = match error {
        UnclosedRootNode | UnexpectedEndOfStream => lines.source(lines.file.text.trim_end().len()),
        _ => lines.file.source(error.pos().row),
    };
    let mut cause = error.to_string();
    cause.truncate(cause.floor_char_boundary(200));
    Finding::at(source, format!("not well-formed XML: {cause}"), fix)
}
