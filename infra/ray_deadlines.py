"""Lengthens the deadlines of Ray and Serve, which assume an idle machine.

Most take a process for dead if it is silent for 5 to 60 seconds. On a busy machine, its imports alone take that long.
"""

from .ray_internals import set_serve_deadlines

START_S = 300  # for any one process to start
HEALTH_S = 60  # for a process that has started to answer

# Serve's own processes read these, on a cluster too.
SERVE = {
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": str(START_S),
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": str(HEALTH_S),
    "RAY_SERVE_HAPROXY_STARTUP_TIMEOUT_S": str(START_S),
    "RAY_WORKER_PROCESS_SETUP_HOOK_LOAD_TIMEOUT": str(START_S),
}
# These are for adloom's own Ray alone. On a cluster, the same deadlines are how a lost machine is noticed.
OWN_NODE = {
    "RAY_gcs_server_port_wait_time_s": str(START_S),
    "RAY_gcs_server_request_timeout_seconds": str(START_S),
    "RAY_gcs_rpc_server_connect_timeout_s": str(HEALTH_S),
    "RAY_py_gcs_connect_timeout_s": str(HEALTH_S),
    "RAY_raylet_client_num_connect_attempts": str(HEALTH_S),  # they are a second apart
    "RAY_agent_register_timeout_ms": str(START_S * 1000),
    "RAY_worker_register_timeout_seconds": str(START_S),
    "RAY_health_check_timeout_ms": str(HEALTH_S * 1000),
    "RAY_DASHBOARD_SUBPROCESS_MODULE_WAIT_READY_TIMEOUT": str(START_S),
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": str(START_S),
}


def lengthen_serve_constants() -> None:
    """Lengthen, in this process, the deadlines for which Serve has no setting."""
    set_serve_deadlines(proxy_start_s=START_S, gcs_answer_s=HEALTH_S)
