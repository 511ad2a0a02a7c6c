#!/bin/sh
# Prints a topic's rows and then its changes. Needs curl and jq.
# Usage: pull.sh http://127.0.0.1:7400 TOPIC
set -eu
subscription=$1/v1/subscriptions/example-curl
call() {
    answer=$(curl --silent --show-error --fail-with-body --oauth2-bearer "${CDC_TOKEN:-none}" "$@") ||
        { echo "$answer" >&2; return 1; }
    printf '%s' "$answer"
}

call -X PUT "$subscription" -d "{\"topic\": \"$2\", \"snapshot\": true, \"bigint_as_string\": true}" >/dev/null
while :; do
    page=$(call "$subscription/events?wait=10s") || { sleep 1; continue; }
    printf '%s' "$page" | jq -c '.events[]'
    # If this fails, the page comes again.
    call "$subscription/ack" -d "$(printf '%s' "$page" | jq -c '{ack}')" || true
done
