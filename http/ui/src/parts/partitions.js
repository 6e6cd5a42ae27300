// Names for partitions, each of which is the nodes that have one set of exclusive labels.

/**
 * The value of the `partition` parameter. No label can have the default partition's name.
 * @param {Api.QueuePartition} partition
 */
export const partitionKey = ({ labels }) => labels.join(",") || "(none)";

/** @param {Api.QueuePartition} partition */
export const partitionTitle = ({ labels }) =>
  labels.length > 0 ? `Label ${labels.join(", ")}` : "No label";
