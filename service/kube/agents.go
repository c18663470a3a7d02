package kube

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/client-go/rest"

	"github.com/topoplace/topoplace/service/fleet"
)

const (
	// Audience is what an agent's token must be made for. A token for the API
	// server is refused, and the API server refuses this one.
	Audience = "topoplace"
	// nodeClaim is put in by the API server, from the pod that the token is bound to.
	nodeClaim = "authentication.kubernetes.io/node-name"

	// reviewTTL is how long a deleted pod's token can still be used.
	reviewTTL        = 5 * time.Minute
	maxCachedReviews = 1 << 15
	// maxReviews bounds the reviews in flight, which keeps unauthenticated callers from loading the API server through us.
	maxReviews    = 8
	reviewTimeout = 10 * time.Second
)

// Agents tells which node an agent is on from its service account token. The
// pods of a DaemonSet share every Secret, so no certificate could tell them apart.
type Agents struct {
	core     rest.Interface
	username string
	known    *cache.LRUExpireCache
	reviews  chan struct{}
}

// NewAgents accepts the pods of one service account, given as NAMESPACE/NAME.
func NewAgents(core rest.Interface, serviceAccount string) (*Agents, error) {
	namespace, name, _ := strings.Cut(serviceAccount, "/")
	if namespace == "" || name == "" || strings.Contains(name, "/") {
		return nil, fleet.Invalid("", "%q is not NAMESPACE/NAME", serviceAccount)
	}
	return &Agents{
		core: core, username: "system:serviceaccount:" + namespace + ":" + name,
		known: cache.NewLRUExpireCache(maxCachedReviews), reviews: make(chan struct{}, maxReviews),
	}, nil
}

// Node returns the node of the agent that a token belongs to, or nothing for
// any other token. An error means that the cluster could not be asked.
func (a *Agents) Node(token string) (string, error) {
	// A mistyped secret of another kind should not leave this process.
	if strings.Count(token, ".") != 2 {
		return "", nil
	}
	digest := sha256.Sum256([]byte(token))
	if node, ok := a.known.Get(digest); ok {
		return node.(string), nil
	}
	status, err := a.review(token)
	if err != nil {
		return "", fmt.Errorf("asking the cluster about an agent's token: %w", err)
	}
	nodes := status.User.Extra[nodeClaim]
	if !status.Authenticated || !slices.Contains(status.Audiences, Audience) || status.User.Username != a.username || len(nodes) != 1 {
		return "", nil
	}
	a.known.Add(digest, nodes[0], reviewTTL)
	return nodes[0], nil
}

func (a *Agents) review(token string) (*authenticationv1.TokenReviewStatus, error) {
	ctx, cancel := context.WithTimeout(context.Background(), reviewTimeout)
	defer cancel()
	select {
	case a.reviews <- struct{}{}:
		defer func() { <-a.reviews }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	review := authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token, Audiences: []string{Audience}}}
	body, err := json.Marshal(review)
	if err != nil {
		return nil, err
	}
	body, err = a.core.Post().AbsPath("/apis/authentication.k8s.io/v1/tokenreviews").SetHeader("Accept", "application/json").Body(body).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	return &review.Status, json.Unmarshal(body, &review)
}
