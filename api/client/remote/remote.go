// Package remote links the HDFS and S3 clients, and the AWS SDK, into a program that uses package client:
//
//	import _ "heddle/api/client/remote"
//
// With it, Client.Ship checks a URL before anything is submitted, and StorageSecrets fetches
// the keys of an AWS role, SSO session, web identity or credential process.
// Package mapreduce has it already.
package remote

import _ "heddle/internal/storage" // It registers itself.
