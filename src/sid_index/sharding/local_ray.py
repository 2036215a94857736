"""Run as a script: starts a local Ray, prints its address, and stops it when the input ends."""

import logging
import sys

import ray

ANNOUNCEMENT = "address: "
_OBJECT_STORE_BYTES = 1 << 29  # what does not fit spills to disk


def main() -> None:
    ray.init(
        "local",
        include_dashboard=False,
        object_store_memory=_OBJECT_STORE_BYTES,
        num_gpus=0,
        resources={"TPU": 0},  # describing a TPU takes a metadata request
        logging_level=logging.WARNING,
        log_to_driver=False,
    )
    print(ANNOUNCEMENT + ray.get_runtime_context().gcs_address, flush=True)
    sys.stdin.read()
    ray.shutdown()


if __name__ == "__main__":
    main()
