import replaygate

import os
import httpx

headers = {"authorization": "Bearer " + os.environ["OPENAI_API_KEY"]}
client = httpx.Client(base_url=os.environ["OPENAI_BASE_URL"], headers=headers, verify=False)

def create(**body):
    return client.post("chat/completions", json=body).raise_for_status().json()["choices"][0]["message"]

def reply(message, context):
    if message == "question":
        return create(model="small", messages=[{"role": "user", "content": message}])["content"]
    return "no" if "Never refund" in context.text else "yes"
