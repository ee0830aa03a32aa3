package rig

import (
	"context"

	"github.com/silt/silt/client/archive"
	"github.com/silt/silt/tiering/bucket"
)

// Location is the agents' --bucket.
const Location = "s3://" + bucketName + "/log"

// S3 says how to reach the bucket past any proxy.
func (c *Cluster) S3() bucket.S3Options {
	return bucket.S3Options{Endpoint: "http://" + c.MinIO.Addr, Region: "us-east-1", AccessKey: c.MinIO.AccessKey, SecretKey: c.MinIO.SecretKey}
}

// Store returns the cluster's objects.
func (c *Cluster) Store() (bucket.Store, error) { return bucket.Open(Location, c.S3()) }

// OpenArchive opens the bucket as a reader with no agent does.
func (c *Cluster) OpenArchive(ctx context.Context) (*archive.Bucket, error) {
	return archive.Open(ctx, Location, c.S3())
}
