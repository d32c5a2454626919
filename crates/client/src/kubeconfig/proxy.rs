//! Chooses a server's proxy by the rules of kubectl, which are those of Go's `httpproxy`.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

use super::Error;

/// The proxy for `server`. A kubeconfig's `proxy-url` is used whatever the environment says.
pub(super) fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, Error> {
    if let Some(url) = proxy_url {
        return parse(url).map(Some).ok_or(Error::Proxy("proxy-url"));
    }
    let variable = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&environment).find(|value| !value.is_empty())
    };
    let (name, usual_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let Some(url) = variable(name) else { return Ok(None) };
    let (host, port) =
        (server.host().unwrap_or_default().to_lowercase(), server.port_u16().unwrap_or(usual_port));
    let exceptions = variable("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_loopback(&host) || exceptions.split(',').any(|entry| is_excluded_by(entry.trim(), &host, port)) {
        return Ok(None);
    }
    let url = if url.contains("://") { url } else { format!("http://{url}") };
    parse(&url).map(Some).ok_or(Error::Proxy(name))
}

/// Whether a URL's host is this machine, for which no proxy from the environment is used.
pub fn is_loopback(host: &str) -> bool {
    host == "localhost" || address(host).is_some_and(|address| address.is_loopback())
}

fn address(host: &str) -> Option<IpAddr> {
    host.trim_matches(['[', ']']).parse().ok().map(|address: IpAddr| address.to_canonical())
}

/// The URL of a proxy, if it is of a kind that can be used.
pub fn parse(url: &str) -> Option<Uri> {
    let url: Uri = url.parse().ok()?;
    let (scheme, authority) = (url.scheme_str()?, url.authority().filter(|found| !found.host().is_empty())?);
    match scheme {
        "socks5" | "socks5h" if authority.port().is_none() => {
            format!("{scheme}://{authority}:1080").parse().ok()
        }
        "http" | "https" | "socks5" | "socks5h" => Some(url),
        _ => None,
    }
}

/// Whether one entry of `NO_PROXY` covers a server. A malformed entry covers no server.
fn is_excluded_by(entry: &str, host: &str, port: u16) -> bool {
    if let Ok(network) = entry.parse::<IpNet>() {
        return address(host).is_some_and(|address| network.contains(&address));
    }
    let name = match entry.rsplit_once(':').filter(|_| address(entry).is_none()) {
        Some((name, only)) if only.is_empty() || only.parse() == Ok(port) => name,
        Some(_) => return false,
        None => entry,
    };
    match (address(host), name.strip_prefix("*.").or(name.strip_prefix('.'))) {
        _ if entry == "*" => true,
        _ if name.is_empty() => false,
        (Some(server), _) => address(name) == Some(server),
        (None, Some(parent)) => host.ends_with(&format!(".{parent}")),
        (None, None) => host == name || host.ends_with(&format!(".{name}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `variables` is as in a shell, with `;` between assignments.
    fn chosen(server: &str, proxy_url: Option<&str>, variables: &str) -> Result<Option<String>, Error> {
        let environment = |name: &str| {
            variables.split(';').find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        Ok(choose(&server.parse().unwrap(), proxy_url, environment)?.map(|url| url.to_string()))
    }

    #[test]
    fn the_environment_names_the_proxy_unless_the_kubeconfig_does() {
        let hub = "https://hub.example";
        for (server, proxy_url, variables, wanted) in [
            (hub, None, "", None),
            (hub, None, "HTTPS_PROXY=http://p:1;https_proxy=http://q:1", Some("http://p:1/")),
            (hub, None, "HTTPS_PROXY=;https_proxy=u:pw@q:1", Some("http://u:pw@q:1/")),
            (hub, None, "HTTPS_PROXY=p", Some("http://p/")),
            (hub, None, "HTTPS_PROXY=socks5://p", Some("socks5://p:1080/")),
            (hub, None, "HTTP_PROXY=p:1;ALL_PROXY=p:1", None),
            (hub, None, "HTTPS_PROXY=p:1;no_proxy=example", None),
            ("http://hub.example", None, "HTTPS_PROXY=p:1", None),
            ("http://hub.example", None, "HTTP_PROXY=p:1", Some("http://p:1/")),
            ("https://localhost:6443", None, "HTTPS_PROXY=p:1", None),
            ("https://127.8.0.1:6443", None, "HTTPS_PROXY=not a URL", None),
            ("https://[::1]:6443", None, "HTTPS_PROXY=p:1", None),
            (hub, Some("http://own:1"), "HTTPS_PROXY=p:1;NO_PROXY=*", Some("http://own:1/")),
            ("https://127.0.0.1", Some("http://own:1"), "NO_PROXY=127.0.0.1", Some("http://own:1/")),
        ] {
            assert_eq!(
                chosen(server, proxy_url, variables).unwrap().as_deref(),
                wanted,
                "{server} {variables}"
            );
        }
        assert_eq!(chosen(hub, None, "HTTPS_PROXY=ftp://u:hunter2@p"), Err(Error::Proxy("HTTPS_PROXY")));
        assert_eq!(chosen(hub, Some("p:1"), ""), Err(Error::Proxy("proxy-url")));
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        for (server, direct, proxied) in [
            (
                "a.b.example",
                &[
                    "*",
                    "x, *",
                    "a.b.example",
                    "B.Example",
                    ".b.example",
                    "*.example",
                    "example:443",
                    ",/,::,example",
                ][..],
                &["", ",", ".a.b.example", "ample", "*ample", "example:80", ":443", "10.0.0.0/8"][..],
            ),
            (
                "10.1.2.3:6443",
                &["10.1.2.3", "10.1.2.3:6443", "10.9.9.9/8"],
                &["10.1.2.3:443", "10.1.3.0/24", "2.3"],
            ),
            (
                "[fd00::1]:6443",
                &["fd00::1", "[fd00::1]:6443", "fd00::/8"],
                &["[fd00::1]:443", "fd00::2", "0.0.0.0/0"],
            ),
        ] {
            for entry in direct.iter().chain(proxied) {
                let proxy =
                    chosen(&format!("https://{server}"), None, &format!("HTTPS_PROXY=p:1;NO_PROXY={entry}"));
                assert_eq!(proxy.unwrap().is_none(), direct.contains(entry), "{server} with {entry:?}");
            }
        }
    }
}
