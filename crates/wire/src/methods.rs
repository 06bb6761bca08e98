//! Every call that Mohair makes or serves.

use bytes::Bytes;
use prost::Message;

use crate::codec::{Codec, Parts};
use crate::proto::*;

/// An RPC method: its protocol, its name, and the types of its request and response.
///
/// The statics in this module are the only instances. Clients pass one to `Channel::call`, and servers to
/// `Server::route`.
#[derive(Debug)]
pub struct Method<Request, Response> {
    pub protocol: &'static str,
    pub name: &'static str,
    pub(crate) request: Codec<Request>,
    pub(crate) response: Codec<Response>,
}

impl<Request: Message + Default, Response: Message + Default> Method<Request, Response> {
    const fn new(protocol: &'static str, name: &'static str) -> Self {
        Self { protocol, name, request: Codec::new(), response: Codec::new() }
    }

    /// The same call, for a caller that writes and reads the [fields](crate::fast_path::fields) itself.
    pub const fn raw(&self) -> Method<Bytes, Bytes> {
        Method { protocol: self.protocol, name: self.name, request: Codec::RAW, response: Codec::RAW }
    }

    /// For [`Server::route_in_parts`](crate::Server::route_in_parts). `bytes_to_follow` may be a guess.
    pub fn begin_reply(&self, first: &Response, bytes_to_follow: usize) -> Parts<Response> {
        self.response.begin(first, bytes_to_follow)
    }
}

/// The protocol of our own calls, on every port. Hadoop answers it with an error that is not retried.
pub const MOHAIR_PROTOCOL: &str = "mohair.Extensions";

/// Whether a call is one of our long polls. These cost little while they wait, and are safe to abandon.
pub(crate) fn is_long_poll(target: &RequestHeader) -> bool {
    let name = target.method_name.as_str();
    target.declaring_class_protocol_name == MOHAIR_PROTOCOL
        && (name.starts_with("await") || [READ_OUTPUT.name, CHECK_START.name].contains(&name))
}

macro_rules! protocols {
    ($($protocol:expr => { $($method:ident = $name:literal: $request:ty => $response:ty;)* })*) => {
        $($(
            pub static $method: &Method<$request, $response> = &Method::new($protocol, $name);
        )*)*

        /// The protocol, name, request and response of every method, to compare with Hadoop's.
        pub const CATALOGUE: &[[&str; 4]] =
            &[$($([$protocol, $name, stringify!($request), stringify!($response)],)*)*];
    };
}

protocols! {
    "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB" => {
        GET_NEW_APPLICATION = "getNewApplication": GetNewApplicationRequest => GetNewApplicationResponse;
        SUBMIT_APPLICATION = "submitApplication": SubmitApplicationRequest => SubmitApplicationResponse;
        KILL_APPLICATION = "forceKillApplication": KillApplicationRequest => KillApplicationResponse;
        FAIL_ATTEMPT = "failApplicationAttempt":
            FailApplicationAttemptRequest => FailApplicationAttemptResponse;
        MOVE_APPLICATION = "moveApplicationAcrossQueues":
            MoveApplicationAcrossQueuesRequest => MoveApplicationAcrossQueuesResponse;
        UPDATE_PRIORITY = "updateApplicationPriority":
            UpdateApplicationPriorityRequest => UpdateApplicationPriorityResponse;
        UPDATE_TIMEOUTS = "updateApplicationTimeouts":
            UpdateApplicationTimeoutsRequest => UpdateApplicationTimeoutsResponse;
        SIGNAL_THROUGH_MANAGER = "signalToContainer": SignalContainerRequest => SignalContainerResponse;
        GET_APPLICATION_REPORT = "getApplicationReport":
            GetApplicationReportRequest => GetApplicationReportResponse;
        GET_APPLICATIONS = "getApplications": GetApplicationsRequest => GetApplicationsResponse;
        GET_ATTEMPT_REPORT = "getApplicationAttemptReport":
            GetApplicationAttemptReportRequest => GetApplicationAttemptReportResponse;
        GET_ATTEMPTS = "getApplicationAttempts":
            GetApplicationAttemptsRequest => GetApplicationAttemptsResponse;
        GET_CONTAINER_REPORT = "getContainerReport": GetContainerReportRequest => GetContainerReportResponse;
        GET_CONTAINERS = "getContainers": GetContainersRequest => GetContainersResponse;
        GET_CLUSTER_METRICS = "getClusterMetrics": GetClusterMetricsRequest => GetClusterMetricsResponse;
        GET_CLUSTER_NODES = "getClusterNodes": GetClusterNodesRequest => GetClusterNodesResponse;
        GET_CLUSTER_LABELS = "getClusterNodeLabels":
            GetClusterNodeLabelsRequest => GetClusterNodeLabelsResponse;
        GET_NODE_LABELS = "getNodeToLabels": GetNodesToLabelsRequest => GetNodesToLabelsResponse;
        GET_LABELLED_NODES = "getLabelsToNodes": GetLabelsToNodesRequest => GetLabelsToNodesResponse;
        GET_CLUSTER_ATTRIBUTES = "getClusterNodeAttributes":
            GetClusterNodeAttributesRequest => GetClusterNodeAttributesResponse;
        GET_QUEUE_INFO = "getQueueInfo": GetQueueInfoRequest => GetQueueInfoResponse;
        GET_QUEUE_USER_ACLS = "getQueueUserAcls": GetQueueUserAclsInfoRequest => GetQueueUserAclsInfoResponse;
        GET_RESOURCE_TYPES = "getResourceTypeInfo":
            GetAllResourceTypeInfoRequest => GetAllResourceTypeInfoResponse;
        GET_RESOURCE_PROFILES = "getResourceProfiles":
            GetAllResourceProfilesRequest => GetAllResourceProfilesResponse;
    }
    "org.apache.hadoop.yarn.server.api.ResourceManagerAdministrationProtocolPB" => {
        REFRESH_QUEUES = "refreshQueues": RefreshQueuesRequest => RefreshQueuesResponse;
        REFRESH_NODES = "refreshNodes": RefreshNodesRequest => RefreshNodesResponse;
        CHECK_DECOMMISSIONING = "checkForDecommissioningNodes":
            CheckForDecommissioningNodesRequest => CheckForDecommissioningNodesResponse;
        UPDATE_NODE_RESOURCE = "updateNodeResource": UpdateNodeResourceRequest => UpdateNodeResourceResponse;
        REFRESH_GROUPS = "refreshUserToGroupsMappings":
            RefreshUserToGroupsMappingsRequest => RefreshUserToGroupsMappingsResponse;
        REFRESH_ADMINISTRATORS = "refreshAdminAcls": RefreshAdminAclsRequest => RefreshAdminAclsResponse;
        REFRESH_PRIORITY_MAX = "refreshClusterMaxPriority":
            RefreshClusterMaxPriorityRequest => RefreshClusterMaxPriorityResponse;
        REFRESH_PROXY_USERS = "refreshSuperUserGroupsConfiguration":
            RefreshSuperUserGroupsConfigurationRequest => RefreshSuperUserGroupsConfigurationResponse;
        REFRESH_SERVICE_ACLS = "refreshServiceAcls": RefreshServiceAclsRequest => RefreshServiceAclsResponse;
        REFRESH_NODE_RESOURCES = "refreshNodesResources":
            RefreshNodesResourcesRequest => RefreshNodesResourcesResponse;
        GET_GROUPS = "getGroupsForUser": GetGroupsForUserRequest => GetGroupsForUserResponse;
        ADD_LABELS = "addToClusterNodeLabels": AddToClusterNodeLabelsRequest => AddToClusterNodeLabelsResponse;
        REMOVE_LABELS = "removeFromClusterNodeLabels":
            RemoveFromClusterNodeLabelsRequest => RemoveFromClusterNodeLabelsResponse;
        REPLACE_LABELS = "replaceLabelsOnNodes": ReplaceLabelsOnNodeRequest => ReplaceLabelsOnNodeResponse;
    }
    "org.apache.hadoop.ha.HAServiceProtocol" => {
        GET_SERVICE_STATUS = "getServiceStatus": GetServiceStatusRequest => GetServiceStatusResponse;
        MONITOR_HEALTH = "monitorHealth": MonitorHealthRequest => MonitorHealthResponse;
        MAKE_ACTIVE = "transitionToActive": TransitionToActiveRequest => TransitionToActiveResponse;
        MAKE_STANDBY = "transitionToStandby": TransitionToStandbyRequest => TransitionToStandbyResponse;
    }
    "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB" => {
        REGISTER_MASTER = "registerApplicationMaster":
            RegisterApplicationMasterRequest => RegisterApplicationMasterResponse;
        ALLOCATE = "allocate": AllocateRequest => AllocateResponse;
        FINISH_MASTER = "finishApplicationMaster":
            FinishApplicationMasterRequest => FinishApplicationMasterResponse;
    }
    "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB" => {
        START_CONTAINERS = "startContainers": StartContainersRequest => StartContainersResponse;
        STOP_CONTAINERS = "stopContainers": StopContainersRequest => StopContainersResponse;
        GET_CONTAINER_STATUSES = "getContainerStatuses":
            GetContainerStatusesRequest => GetContainerStatusesResponse;
        INCREASE_CONTAINERS = "increaseContainersResource":
            IncreaseContainersResourceRequest => IncreaseContainersResourceResponse;
        UPDATE_CONTAINER = "updateContainer": ContainerUpdateRequest => ContainerUpdateResponse;
        SIGNAL_CONTAINER = "signalToContainer": SignalContainerRequest => SignalContainerResponse;
    }
    "org.apache.hadoop.yarn.server.api.ResourceTrackerPB" => {
        REGISTER_NODE = "registerNodeManager": RegisterNodeManagerRequest => RegisterNodeManagerResponse;
        NODE_HEARTBEAT = "nodeHeartbeat": NodeHeartbeatRequest => NodeHeartbeatResponse;
        UNREGISTER_NODE = "unRegisterNodeManager": UnRegisterNodeManagerRequest => UnRegisterNodeManagerResponse;
    }
    MOHAIR_PROTOCOL => {
        AWAIT_NODE_NEWS = "awaitNodeNews": MohairAwaitNodeNewsRequest => MohairNews;
        PROBE_NODE = "probeNode": MohairProbeNodeRequest => MohairProbeNodeResponse;
        AWAIT_MASTER_NEWS = "awaitMasterNews": MohairAwaitMasterNewsRequest => MohairNews;
        AWAIT_LAUNCH = "awaitLaunch": MohairAwaitLaunchRequest => MohairNews;
        EXPLAIN = "explainApplication": MohairExplainRequest => MohairExplainResponse;
        READ_FIGURES = "readFigures": MohairReadFiguresRequest => MohairReadFiguresResponse;
        READ_OUTPUT = "readOutput": MohairReadOutputRequest => MohairReadOutputResponse;
        CHECK_START = "checkStart": MohairCheckStartRequest => MohairCheckStartResponse;
        READ_TASKS = "readTasks": MohairReadTasksRequest => MohairReadTasksResponse;
        SAVE_TASKS = "saveTasks": MohairSaveTasksRequest => MohairSaveTasksResponse;
    }
}
