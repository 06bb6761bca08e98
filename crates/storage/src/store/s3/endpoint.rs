//! A bucket's URL and region.

use std::io;

use rusty_s3::UrlStyle;

use super::options::Options;
use crate::store::file::invalid;

const DEFAULT_REGION: &str = "us-east-1";
/// Amazon's endpoint without a region, which sends clients on to the bucket's own.
const CENTRAL_HOST: &str = "s3.amazonaws.com";
const AMAZON_DOMAINS: [&str; 3] = [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"];

/// The region to try first.
pub(super) fn configured_region<'a>(options: &Options<'a>) -> &'a str {
    (options.get("fs.s3a.endpoint.region"))
        .or_else(|| region_in_host(host_of(options.get("fs.s3a.endpoint")?)))
        .or_else(|| options.settings.get("AWS_REGION"))
        .or_else(|| options.settings.get("AWS_DEFAULT_REGION"))
        .unwrap_or(DEFAULT_REGION)
}

/// Whether a region name that a server sent is safe to put in a host name.
pub(super) fn is_plain_region(name: &str) -> bool {
    (1..64).contains(&name.len())
        && name.chars().all(|letter| letter.is_ascii_alphanumeric() || letter == '-')
}

/// Amazon's host for a service, such as `s3` or `sts`.
pub(super) fn amazon_host(service: &str, region: &str) -> String {
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    format!("{service}.{region}.{domain}")
}

pub(super) fn urls(options: &Options, region: &str) -> io::Result<rusty_s3::Bucket> {
    let scheme = if options.is("fs.s3a.connection.ssl.enabled", "false") { "http" } else { "https" };
    let service = if options.is("fs.s3a.endpoint.fips", "true") { "s3-fips" } else { "s3" };
    let configured = options.get("fs.s3a.endpoint").unwrap_or(CENTRAL_HOST);
    let (scheme, rest) = configured.split_once("://").unwrap_or((scheme, configured));
    let endpoint = match rest.trim_end_matches('/') {
        CENTRAL_HOST => format!("{scheme}://{}", amazon_host(service, region)),
        _ => format!("{scheme}://{rest}"),
    };
    let bad = |error: &dyn std::fmt::Display| invalid(format!("fs.s3a.endpoint is {endpoint:?}: {error}"));
    let in_style = |style| {
        let url = endpoint.parse().map_err(|error| bad(&error))?;
        rusty_s3::Bucket::new(url, style, options.bucket.to_owned(), region.to_owned())
            .map_err(|error| bad(&error))
    };
    let by_path = in_style(UrlStyle::Path)?;
    // An IP address has no subdomains, and no certificate covers a bucket with a dot in its name.
    let has_subdomain = by_path.base_url().domain().is_some() && !options.bucket.contains(['.', '_']);
    if has_subdomain && !options.is("fs.s3a.path.style.access", "true") {
        return in_style(UrlStyle::VirtualHost);
    }
    Ok(by_path)
}

/// Whether the site names an endpoint of its own, which `fs.s3a.endpoint.fips` cannot change.
pub(super) fn is_fixed_without_fips(options: &Options) -> bool {
    options
        .get("fs.s3a.endpoint")
        .map(host_of)
        .is_some_and(|host| host != CENTRAL_HOST && !host.contains("fips"))
}

fn host_of(endpoint: &str) -> &str {
    let rest = endpoint.split_once("://").map_or(endpoint, |(_, rest)| rest);
    rest.split(['/', ':']).next().unwrap_or(rest)
}

/// The last label of one of Amazon's hosts that has the form of `eu-west-1` or `us-gov-east-1`.
fn region_in_host(host: &str) -> Option<&str> {
    let labels = AMAZON_DOMAINS.iter().find_map(|domain| host.strip_suffix(domain))?.rsplit('.');
    let is_region = |name: &&str| match name.split('-').collect::<Vec<_>>()[..] {
        [area, _, .., number] => area != "vpce" && number.parse::<u8>().is_ok(),
        _ => false,
    };
    labels.map(|label| label.trim_start_matches("s3-").trim_start_matches("fips-")).find(is_region)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::settings::StoreSettings;

    fn base(bucket: &str, pairs: &[(&str, &str)]) -> String {
        let options = Options { settings: &StoreSettings::of(pairs), bucket };
        let urls = urls(&options, configured_region(&options)).unwrap();
        format!("{} in {}", urls.base_url(), urls.region())
    }

    #[test]
    fn the_keys_decide_the_host_and_the_region() {
        let regional = [("fs.s3a.endpoint", "s3.eu-west-1.amazonaws.com")];
        assert_eq!(base("b", &regional), "https://b.s3.eu-west-1.amazonaws.com/ in eu-west-1");
        assert_eq!(base("a.b", &regional), "https://s3.eu-west-1.amazonaws.com/a.b/ in eu-west-1");
        let own = [regional[0], ("fs.s3a.bucket.b.endpoint", "http://127.0.0.1:9000")];
        assert_eq!(base("b", &own), "http://127.0.0.1:9000/b/ in us-east-1");
        let central = [("fs.s3a.endpoint", "s3.amazonaws.com"), ("AWS_REGION", "cn-north-1")];
        assert_eq!(base("b", &central), "https://b.s3.cn-north-1.amazonaws.com.cn/ in cn-north-1");
        let fips = [("fs.s3a.endpoint.fips", "true")];
        assert_eq!(base("b", &fips), "https://b.s3-fips.us-east-1.amazonaws.com/ in us-east-1");
    }

    #[test]
    fn the_region_is_found_in_each_form_of_amazons_endpoints() {
        for (endpoint, region) in [
            ("https://bucket.vpce-1a2b3c4d-5e6f.s3.us-west-2.vpce.amazonaws.com", Some("us-west-2")),
            ("s3-eu-west-1.amazonaws.com", Some("eu-west-1")),
            ("s3-fips.us-gov-east-1.amazonaws.com", Some("us-gov-east-1")),
            ("s3-fips-us-gov-west-1.amazonaws.com", Some("us-gov-west-1")),
            ("https://s3.dualstack.ap-south-1.amazonaws.com:443/", Some("ap-south-1")),
            ("s3.cn-northwest-1.amazonaws.com.cn", Some("cn-northwest-1")),
            ("s3-external-1.amazonaws.com", None),
            ("s3.amazonaws.com", None),
            ("store.rack-b-1.example.com", None),
        ] {
            assert_eq!(region_in_host(host_of(endpoint)), region, "{endpoint}");
        }
    }
}
