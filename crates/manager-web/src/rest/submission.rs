//! Converts a submission over REST to the message that RPC clients send.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use mohair_model::ApplicationId;
use mohair_scheduler::ANY;
use mohair_web::Error;
use mohair_wire::credentials;
use mohair_wire::proto::{self, *};
use percent_encoding::percent_decode_str;

use super::input::{Input, Object};

pub fn read(body: &Object) -> Result<ApplicationSubmissionContext, Error> {
    let filled = |name| body.at(name).text().map(|text| text.filter(|text| !text.is_empty()));
    if filled("reservation-id")?.is_some() {
        return Err(body
            .at("reservation-id")
            .invalid("cannot be honoured: Mohair has no reservation system"));
    }
    check_ignored(body)?;
    let id: ApplicationId = body.at("application-id").required(Input::parsed)?;
    let size = body.at("resource").is_present().then(|| resource(&body.at("resource"))).transpose()?;
    let master = ResourceRequest {
        resource_name: Some(ANY.to_owned()),
        capability: size,
        node_label_expression: filled("am-container-node-label-expression")?,
        ..Default::default()
    };
    let spec = body.at("am-container-spec");
    let tags = body.at("application-tags").list("tag")?;
    Ok(ApplicationSubmissionContext {
        application_id: Some(id.into()),
        application_name: filled("application-name")?,
        application_type: filled("application-type")?,
        queue: filled("queue")?,
        priority: body.at("priority").parsed::<i32>()?.map(Into::into),
        unmanaged_am: body.at("unmanaged-AM").flag()?,
        max_app_attempts: body.at("max-app-attempts").parsed()?,
        keep_containers_across_application_attempts: body
            .at("keep-containers-across-application-attempts")
            .flag()?,
        attempt_failures_validity_interval: body.at("attempt-failures-validity-interval").parsed()?,
        node_label_expression: filled("app-node-label-expression")?,
        application_tags: tags.iter().map(|tag| tag.required(Input::text)).collect::<Result<_, _>>()?,
        am_container_resource_request: vec![master],
        am_container_spec: spec.is_present().then(|| launch_context(&spec)).transpose()?,
        ..Default::default()
    })
}

/// Hadoop's fields that have no effect here must still have their types.
fn check_ignored(body: &Object) -> Result<(), Error> {
    body.at("cancel-tokens-when-complete").flag()?;
    let blacklisting = body.at("am-black-listing-requests").object()?;
    blacklisting.at("am-black-listing-enabled").flag()?;
    blacklisting.at("disable-failure-threshold").parsed::<f32>()?;
    let aggregation = body.at("log-aggregation-context").object()?;
    for name in [
        "log-include-pattern",
        "log-exclude-pattern",
        "rolled-log-include-pattern",
        "rolled-log-exclude-pattern",
        "log-aggregation-policy-class-name",
        "log-aggregation-policy-parameters",
    ] {
        aggregation.at(name).text()?;
    }
    Ok(())
}

fn resource(size: &Input) -> Result<proto::Resource, Error> {
    let size = size.object()?;
    let mut resource = proto::Resource {
        memory: size.at("memory").parsed()?,
        virtual_cores: size.at("vCores").parsed()?,
        ..Default::default()
    };
    for entry in size.at("resourceInformations").list("resourceInformation")? {
        let entry = entry.object()?;
        entry.at("resourceType").text()?;
        for ignored in ["minimumAllocation", "maximumAllocation"] {
            entry.at(ignored).parsed::<i64>()?;
        }
        resource.resource_value_map.push(ResourceInformation {
            key: entry.at("name").required(Input::text)?,
            value: entry.at("value").parsed()?,
            units: entry.at("units").text()?,
            r#type: None,
        });
    }
    Ok(resource)
}

fn launch_context(spec: &Input) -> Result<ContainerLaunchContext, Error> {
    let spec = spec.object()?;
    let commands = spec.at("commands").list("command")?;
    Ok(ContainerLaunchContext {
        command: commands.iter().map(|command| command.required(Input::text)).collect::<Result<_, _>>()?,
        environment: (spec.at("environment"))
            .entries(|key, value| Ok(StringStringMap { key: Some(key), value: value.text()? }))?,
        local_resources: (spec.at("local-resources")).entries(|key, value| {
            Ok(StringLocalResourceMap { key: Some(key), value: Some(local_resource(value)?) })
        })?,
        service_data: (spec.at("service-data"))
            .entries(|key, value| Ok(StringBytesMap { key: Some(key), value: Some(base64(value)?) }))?,
        application_ac_ls: spec.at("application-acls").entries(|key, value| {
            let kind = ApplicationAccessType::from_str_name(&format!("APPACCESS_{key}"));
            let kind = kind.ok_or_else(|| value.invalid("needs the key VIEW_APP or MODIFY_APP"))?;
            Ok(ApplicationAclMap { access_type: Some(kind.into()), acl: value.text()? })
        })?,
        tokens: Some(credentials::write(&tokens_and_secrets(&spec.at("credentials"))?)),
        ..Default::default()
    })
}

fn tokens_and_secrets(given: &Input) -> Result<Credentials, Error> {
    let given = given.object()?;
    let token = |alias, value: &Input| {
        let token = credentials::take_token(&mut base64(value)?);
        let token =
            token.ok_or_else(|| value.invalid("is not a token, as Token.encodeToUrlString writes it"))?;
        Ok(CredentialsKv { alias, token: Some(token), secret: None })
    };
    let secret =
        |alias, value: &Input| Ok(CredentialsKv { alias, token: None, secret: Some(base64(value)?) });
    Ok(Credentials {
        tokens: given.at("tokens").entries(token)?,
        secrets: given.at("secrets").entries(secret)?,
    })
}

/// Decodes Base64 in either alphabet, with or without padding.
fn base64(value: &Input) -> Result<Bytes, Error> {
    let text =
        value.required(Input::text)?.replace('+', "-").replace('/', "_").replace(['=', '\r', '\n'], "");
    URL_SAFE_NO_PAD
        .decode(text)
        .map(Bytes::from)
        .map_err(|error| value.invalid(&format!("is not Base64: {error}")))
}

fn local_resource(given: &Input) -> Result<LocalResource, Error> {
    let given = given.object()?;
    let [place, kind, visibility] = ["resource", "type", "visibility"].map(|name| given.at(name));
    let kind = LocalResourceType::from_str_name(&kind.required(Input::text)?)
        .ok_or_else(|| kind.invalid("must be FILE, ARCHIVE or PATTERN"))?;
    let visibility = LocalResourceVisibility::from_str_name(&visibility.required(Input::text)?)
        .ok_or_else(|| visibility.invalid("must be PUBLIC, PRIVATE or APPLICATION"))?;
    let url = url(&place.required(Input::text)?);
    Ok(LocalResource {
        resource: Some(url.ok_or_else(|| place.invalid("must be a URL, such as hdfs://host:8020/path"))?),
        size: given.at("size").parsed()?,
        timestamp: Some(given.at("timestamp").required(Input::parsed)?),
        r#type: Some(kind.into()),
        visibility: Some(visibility.into()),
        pattern: given.at("pattern").text()?,
    })
}

/// Hadoop's URLs may lack the host, as in `file:/path` and `hdfs:///path`, which web parsers refuse.
fn url(text: &str) -> Option<Url> {
    let (scheme, rest) = text.split_once(':').filter(|(scheme, _)| !scheme.contains('/'))?;
    let (authority, path) = match rest.strip_prefix("//") {
        Some(rest) => rest.split_at(rest.find('/')?),
        None => ("", rest),
    };
    let (user, address) =
        authority.rsplit_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
    let (host, port) = match address.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
        Some((host, port)) => (host, port.parse::<u16>().ok()?.into()),
        None => (address, -1),
    };
    Some(Url {
        scheme: Some(scheme.to_owned()),
        host: Some(host.to_owned()).filter(|host| !host.is_empty()),
        port: Some(port),
        file: Some(percent_decode_str(path).decode_utf8().ok()?.into_owned()),
        user_info: user.map(str::to_owned),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_may_lack_its_host_or_its_port() {
        let parts = |text| {
            url(text).map(|url| format!("{} {} {} {}", url.scheme(), url.host(), url.port(), url.file()))
        };
        assert_eq!(parts("hdfs://ann@nn:8020/a%20b.jar").unwrap(), "hdfs nn 8020 /a b.jar");
        assert_eq!(parts("s3a://bucket/key:1").unwrap(), "s3a bucket -1 /key:1");
        assert_eq!([parts("file:/x").unwrap(), parts("file:///x").unwrap()], ["file  -1 /x"; 2]);
        assert_eq!([parts("/no/scheme"), parts("hdfs://nn:port/x")], [None, None]);
    }
}
