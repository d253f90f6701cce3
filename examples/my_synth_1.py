"""The repository `my-synth-1`, whose `enrichMobile` makes up phone numbers.

python examples/my_synth_1.py                            a short tour
onceward worker examples.my_synth_1:repository           as a worker
onceward serve --jobs examples.my_synth_1:repository     behind HTTP
"""

import os
import zlib

from onceward import Onceward
from onceward.jobs import DuplicateJobIdError, Reject, job_request_id

once = Onceward(os.environ.get("ONCEWARD_URL", "sqlite:///onceward.db"))
repository = once.jobs.repository("my-synth-1")


@repository.job("enrichMobile")
def enrich_mobile(payload: dict) -> dict:
    """First names from A to M get a number from 555-0100 to 555-0199, which are fictional."""
    match payload:
        case {"person": {"firstName": str(name)}} if name:
            if not "A" <= name[0].upper() <= "M":
                return payload | {"synthetic": True, "appendMobile": "unable_to_append"}
            number = f"+1 202 555 01{zlib.crc32(name.encode()) % 100:02}"
            found = {"appendMobile": "appended", "phoneNumbers": [{"mobile": number}]}
            return payload | {"synthetic": True} | found
    raise Reject("The payload needs person.firstName.")


def tour() -> None:
    id = job_request_id("personA", "enrichMobile", 1)
    payload = {"person": {"firstName": "Alex", "lastName": "Example"}}
    with repository.worker():
        print("First request:", repository.submit("enrichMobile", id, payload).outcome)
        job = repository.wait(id)
        print(f"{job.name} is {job.status}:", job.payload)
        print("The same again:", repository.submit("enrichMobile", id, payload).outcome)
        try:
            repository.submit("enrichMobile", id, {"person": {"firstName": "Zoe"}})
        except DuplicateJobIdError as error:
            print("Another payload:", error)
    for response in repository.responses().items:
        print("Response:", response.request_id, response.discard_reason or response.body["status"])


if __name__ == "__main__":
    tour()
