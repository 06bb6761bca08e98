//! Every path on the ResourceManager's web port, with who may call it and its handler.

use std::net::IpAddr;

use mohair_web::{Router, StatusCode, point_to};

use crate::access::{PortState, PublicCall, any_role, public, user};
use crate::pages::framed;
use crate::{metrics, pages, proxy, rest, role};

type Routes = Router<PortState>;

/// `host_ip` is the address by which masters know the proxy.
pub fn router(state: PortState, host_ip: IpAddr) -> Routes {
    let routes = Router::new(state)
        .get("/isActive", any_role, role::is_active)
        .get("/ws/v1/cluster/info", any_role, role::info)
        // A standby answers these two for itself, or monitoring would count the active ResourceManager twice.
        .get("/metrics", any_role, metrics::prometheus)
        .get("/jmx", any_role, metrics::jmx)
        .get("/ws/v1/mohair", user, rest::stats)
        .get("/ws/v1/mohair/{*query}", user, rest::stats)
        .any("/proxy/redirect/{app}", public, proxy::redirect)
        .any("/proxy/redirect/{app}/{*page}", public, proxy::redirect)
        .any("/proxy/{app}", user, move |call| proxy::forward(call, host_ip))
        .any("/proxy/{app}/{*page}", user, move |call| proxy::forward(call, host_ip))
        .fallback(public, async |call: PublicCall| Err(call.request.unknown()));
    with_pages(with_hadoops_rest(routes))
}

fn with_hadoops_rest(routes: Routes) -> Routes {
    use rest::{applications, attempts, changes, cluster, scheduler};
    let at = |path: &str| format!("/ws/v1/cluster{path}");
    let at_attempt = |path: &str| at(&format!("/apps/{{app}}/appattempts/{{attempt}}{path}"));
    routes
        .get(&at(""), any_role, role::info_of_active)
        .get(&at("/metrics"), public, cluster::metrics)
        .get(&at("/nodes"), public, cluster::nodes)
        .get(&at("/nodes/{node}"), public, cluster::node)
        .get(&at("/scheduler"), public, scheduler::describe)
        .get(&at("/appstatistics"), public, applications::statistics)
        .get(&at("/apps"), user, applications::list)
        .get(&at("/apps/{app}"), user, applications::application)
        .get(&at("/apps/{app}/state"), public, applications::state)
        .get(&at("/apps/{app}/queue"), public, applications::queue)
        .get(&at("/apps/{app}/priority"), public, applications::priority)
        .get(&at("/apps/{app}/timeouts"), user, applications::timeouts)
        .get(&at("/apps/{app}/appattempts"), user, attempts::list)
        .get(&at_attempt(""), user, attempts::attempt)
        .get(&at_attempt("/containers"), user, attempts::containers)
        .get(&at_attempt("/containers/{container}"), user, attempts::container)
        .post(&at("/apps/new-application"), user, changes::new_application)
        .post(&at("/apps"), user, changes::submit)
        .put(&at("/apps/{app}/state"), user, changes::kill)
        .put(&at("/apps/{app}/queue"), user, changes::move_to_queue)
        .put(&at("/apps/{app}/priority"), user, changes::set_priority)
}

fn with_pages(routes: Routes) -> Routes {
    use pages::{application, applications, kill, logs, node, nodes, overview, queues, redirects, settings};
    routes
        .get("/", public, async |_| point_to(StatusCode::FOUND, "/cluster"))
        .get("/cluster", user, framed(overview::page))
        .get("/cluster/apps", user, framed(applications::page))
        .get("/cluster/apps/{states}", user, framed(applications::page))
        .get("/cluster/app/{app}", user, framed(application::page))
        .get("/cluster/app/{app}/logs", user, framed(logs::index_page))
        .post("/cluster/app/{app}/kill", user, framed(kill::kill))
        .get("/cluster/container/{container}", user, framed(logs::container_page))
        .get("/cluster/logs/{node}/{container}", user, framed(logs::log_page))
        .get("/cluster/logs/{node}/{container}/{log}", user, framed(logs::log_page))
        .get("/cluster/scheduler", user, framed(queues::tree_page))
        .get("/cluster/queue/{queue}", user, framed(queues::queue_page))
        .get("/cluster/nodes", user, framed(nodes::page))
        .get("/cluster/nodes/{state}", user, framed(nodes::page))
        .get("/cluster/node/{node}", user, framed(node::page))
        .get("/cluster/settings", user, framed(settings::page))
        .get("/cluster/search", user, framed(redirects::search))
        // Hadoop has pages at these three paths, whose content is on other pages here.
        .get("/cluster/appattempt/{attempt}", user, framed(redirects::attempt))
        .get("/cluster/cluster", user, async |_| redirects::go_to("/cluster"))
        .get("/cluster/nodelabels", user, async |_| redirects::go_to("/cluster/nodes"))
        .any("/cluster", user, framed(pages::not_found))
        .any("/cluster/{*path}", user, framed(pages::not_found))
}
