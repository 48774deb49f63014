#!/bin/sh
# Give a Kafka principal what one role needs, and no more:
#
#   acls.sh ROLE PRINCIPAL --bootstrap-server HOST:PORT [--command-config FILE]
#
# ROLE is migrator, worker, operator, producer or consumer. The other arguments go to Kafka's own
# tool, which KAFKA_ACLS names. TOPIC_PREFIX is kafka.topic_prefix. A consumer also needs CONSUMER,
# the name that it gives to `tallygate.consume`.
set -euf
role=${1:?name a role} principal=${2:?name a principal, such as User:tallygate}
shift 2
p=${TOPIC_PREFIX:-judgments}

# Each line: operations, type of resource, name, and whether the name is only a prefix.
case $role in
migrator) acls="
    Create,Describe                topic            $p.           prefixed" ;;
worker) acls="
    Read,DescribeConfigs           topic            $p.requests   literal
    Write,DescribeConfigs          topic            $p.accepted   literal
    Write,DescribeConfigs          topic            $p.holds      literal
    Read,Write,DescribeConfigs     topic            $p.marker     literal
    Read                           group            $p.workers    literal
    Write                          transactional-id $p.publisher  literal" ;;
operator) acls="
    Describe                       topic            $p.requests   literal
    Read                           topic            $p.accepted   literal
    Read                           topic            $p.holds      literal
    Read                           topic            $p.marker     literal" ;;
producer) acls="
    Write                          topic            $p.requests   literal
    Read                           topic            $p.accepted   literal
    Read                           topic            $p.holds      literal
    Describe                       group            $p.workers    literal" ;;
consumer) acls="
    Read                           topic            $p.accepted   literal
    Read                           group            $p.consumers.${CONSUMER:?name it}. prefixed" ;;
*)
    echo "The role must be migrator, worker, operator, producer or consumer." >&2
    exit 2 ;;
esac

echo "$acls" | while read -r operations type name pattern; do
    [ -n "$operations" ] || continue
    # shellcheck disable=SC2046 # The operations are meant to be split.
    ${KAFKA_ACLS:-kafka-acls.sh} "$@" --add --allow-principal "$principal" \
        $(echo ",$operations" | sed 's/,/ --operation /g') \
        "--$type" "$name" --resource-pattern-type "$pattern" </dev/null
done
