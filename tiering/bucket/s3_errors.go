package bucket

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/minio/minio-go/v7"
)

// explain sorts an error of minio-go into ErrNotFound, ErrSetup and the rest.
func (s *s3Store) explain(err error) error {
	var answer minio.ErrorResponse
	var certificate *tls.CertificateVerificationError
	switch {
	case err == nil:
		return nil
	case errors.As(err, &certificate):
		return fmt.Errorf("%w: %w (check --s3-endpoint, or name its authority in SSL_CERT_FILE)", ErrSetup, err)
	case errors.Is(err, http.ErrSchemeMismatch):
		return fmt.Errorf("%w: %w (begin --s3-endpoint with http://)", ErrSetup, err)
	case !errors.As(err, &answer):
		return err
	}
	// minio-go makes up S3's codes for an answer that has none, such as any web server's 404. That
	// must not pass for proof that an object is missing.
	if answer.XMLName.Local == "" && answer.StatusCode == http.StatusNotFound {
		answer.Code, answer.Message = "404", "Not Found, and not in S3's words"
	}
	if answer.Code == "NoSuchKey" {
		return ErrNotFound
	}
	said := fmt.Sprintf("%s answered %s: %s", s.endpoint, answer.Code, strings.TrimSpace(answer.Message))
	if fix := remedy(answer); fix != "" {
		return fmt.Errorf("%w: %s (%s)", ErrSetup, said, fix)
	}
	return errors.New(said)
}

// remedy says what to change after an answer, or "" if the same request may yet succeed.
func remedy(answer minio.ErrorResponse) string {
	switch answer.Code {
	case "RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentChecksumMismatch", "SlowDown":
		return ""
	case "NoSuchBucket", "InvalidBucketName":
		return "create the bucket, or check --bucket"
	case "InvalidAccessKeyId":
		return "check AWS_ACCESS_KEY_ID"
	case "SignatureDoesNotMatch":
		return "check AWS_SECRET_ACCESS_KEY"
	case "ExpiredToken", "InvalidToken", "InvalidTokenId":
		return "renew or unset AWS_SESSION_TOKEN"
	case "RequestTimeTooSkewed":
		return "set this machine's clock"
	case "InvalidStorageClass":
		return "check --storage-class"
	case "InvalidObjectState":
		return "restore the object from its archival storage class"
	case "AuthorizationHeaderMalformed", "InvalidRegion", "PermanentRedirect", "IllegalLocationConstraintException":
		return "set AWS_REGION to " + cmp.Or(answer.Region, "the bucket's region")
	}
	switch answer.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		return "the key in AWS_ACCESS_KEY_ID must be allowed to get, put, list and delete under --bucket"
	case http.StatusMovedPermanently, http.StatusPermanentRedirect, http.StatusBadRequest, http.StatusNotFound,
		http.StatusMethodNotAllowed, http.StatusRequestEntityTooLarge, http.StatusNotImplemented:
		return "check that --s3-endpoint is the S3 address for --bucket"
	}
	return ""
}
